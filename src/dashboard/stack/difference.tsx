import type { VNode } from "preact";
import { shortDigest } from "../../core/text.ts";
import type { FileChange } from "../../protocol/overview.ts";
import { STACK } from "../actions/subject.ts";
import { get } from "../data/api.ts";
import { useLive } from "../data/live.ts";
import { Badge } from "../parts/badge.tsx";
import { Answer, Empty } from "../parts/page.tsx";
import { Table } from "../parts/table.tsx";
import { Quiet } from "../parts/text.tsx";

/** Revisions never change, and comparing them is work for the hub. */
const SELDOM = { everyMs: 3_600_000, patienceMs: 60_000, aside: true };
const FILES_OPEN = 3;
const LINE_TONES: Record<string, string> = { "+": "good", "-": "bad", "@": "idle" };
const FILE_STATES = { added: "done", removed: "failed", changed: "pending" };

export function Difference({ env, stack, from, to }: { env: string; stack: string; from: number; to: number }): VNode {
  const live = useLive(
    (signal) => get(`${STACK}/difference`, { params: { env, stack }, query: { from, to }, signal }),
    [env, stack, from, to],
    SELDOM,
  );
  return (
    <Answer live={live}>
      {({ files, vars, images, secrets, notes }) => {
        const values = Object.entries({ var: vars, image: images, secret: secrets }).flatMap(([kind, all]) =>
          all.map((one) => ({ ...one, kind })),
        );
        const shown = (kind: string, value: string | null): VNode =>
          value === null ? <Quiet>none</Quiet> : <code>{kind === "image" ? shortDigest(value) : value}</code>;
        return (
          <div class="difference">
            {notes.map((note) => (
              <p key={note} class="strip idle">
                {note}
              </p>
            ))}
            {values.length > 0 && (
              <Table
                header={["Kind", "Name", "Was", "Is"]}
                items={values}
                row={({ kind, name, from, to }) => [kind, <code>{name}</code>, shown(kind, from), shown(kind, to)]}
              />
            )}
            {files.length > 0 && (
              <div class="card">
                {files.map((file, at) => (
                  <File key={file.path} file={file} isOpen={at < FILES_OPEN} />
                ))}
              </div>
            )}
            {values.length + files.length + notes.length === 0 && (
              <Empty>Their files, vars and images are the same.</Empty>
            )}
          </div>
        );
      }}
    </Answer>
  );
}

function File({ file: { path, change, lines, note }, isOpen }: { file: FileChange; isOpen: boolean }): VNode {
  const name = (
    <>
      <code>{path}</code> <Badge state={FILE_STATES[change]}>{change}</Badge>
    </>
  );
  if (!lines?.length) {
    return (
      <div class="file">
        {name} <Quiet>{note}</Quiet>
      </div>
    );
  }
  return (
    <details class="file" open={isOpen}>
      <summary>{name}</summary>
      <div class="patch">
        {lines.map((line, at) => (
          <div key={at} class={LINE_TONES[line.charAt(0)]}>
            {line}
          </div>
        ))}
      </div>
    </details>
  );
}
