// What a stack takes from outside its bundle: vars, secrets and images.
import type { VNode } from "preact";
import { shortDigest } from "../../core/text.ts";
import { ActionButton } from "../actions/button.tsx";
import { deploySecrets, updateImages } from "../actions/orders.ts";
import type { Subject } from "../actions/subject.ts";
import { setSecret, setVar } from "../actions/values.ts";
import { get } from "../data/api.ts";
import { useLive } from "../data/live.ts";
import { Badge } from "../parts/badge.tsx";
import { Answer, Section } from "../parts/page.tsx";
import { Table } from "../parts/table.tsx";
import { Age, Quiet, Reason } from "../parts/text.tsx";
import { newerOf, type TabProps, useImages } from "./tab.ts";

const OWN_VALUES_SHOWN = 5;
/** Listing secrets reads each from the vault. */
const SECRETS_EVERY_MS = 30_000;
const IMAGE_TONES: Record<string, string> = { outdated: "warn", updating: "working", current: "done" };

export function SettingsTab({ subject }: TabProps): VNode {
  return (
    <>
      <Vars subject={subject} />
      <Secrets subject={subject} />
      <Images subject={subject} />
    </>
  );
}

function Vars({ subject }: { subject: Subject }): VNode {
  const { env, stack, version, vars: names } = subject;
  const live = useLive((signal) => get("/v1/envs/:env/vars", { params: { env }, signal }), [env, version], {
    keep: true,
  });
  return (
    <Section title="Vars">
      <Answer live={live}>
        {({ vars }) => (
          <Table
            header={["Name", "Value", "Set for", "Actions"]}
            items={names}
            keyOf={(name) => name}
            row={(name) => {
              // Within a node or the environment, this stack's own value wins.
              const rows = vars
                .filter((row) => row.name === name && (row.stack ?? stack) === stack)
                .sort((a, b) => Number(!a.stack) - Number(!b.stack));
              const common = rows.find(({ node_id }) => !node_id);
              const own = rows.filter(
                (row) => row.node_id && row === rows.find(({ node_id }) => node_id === row.node_id),
              );
              const value = common?.unset ? undefined : common?.value;
              return [
                <code>{name}</code>,
                <div class="prose">
                  {value === undefined ? <Quiet>not set</Quiet> : <code>{value}</code>}
                  {own.slice(0, OWN_VALUES_SHOWN).map((row) => (
                    <div key={row.node_id}>
                      <Quiet>on {row.node_id}:</Quiet> {row.unset ? "not set" : <code>{row.value}</code>}
                    </div>
                  ))}
                  {own.length > OWN_VALUES_SHOWN && <Quiet>and on {own.length - OWN_VALUES_SHOWN} more nodes</Quiet>}
                </div>,
                common && (common.stack ? "this stack" : `all of ${env}`),
                <ActionButton action={setVar(subject, name, value)} inRow />,
              ];
            }}
            none={
              <>
                Its <code>tugd.yaml</code> lists no <code>vars</code>.
              </>
            }
          />
        )}
      </Answer>
    </Section>
  );
}

function Secrets({ subject }: { subject: Subject }): VNode {
  const { env, secrets: entries } = subject;
  const load = async (signal: AbortSignal) =>
    entries.length > 0 ? (await get("/v1/envs/:env/secrets", { params: { env }, signal })).secrets : [];
  const live = useLive(load, [env, entries], { everyMs: SECRETS_EVERY_MS, aside: true });
  return (
    <Section title="Secrets">
      {entries.length > 0 && (
        <div class="filters">
          <ActionButton action={deploySecrets(subject)} />
        </div>
      )}
      <Answer live={live}>
        {(secrets) => (
          <Table
            header={["Variable", "Path", "Key", "Version", "Changed", "Used by", "Actions"]}
            items={entries}
            keyOf={(entry) => entry.var}
            row={(entry) => {
              const secret = secrets.find(({ path }) => path === entry.path);
              return [
                <code>{entry.var}</code>,
                <code>{entry.path}</code>,
                <code>{entry.key}</code>,
                secret?.keys.includes(entry.key) ? secret.version : <Badge state="failed">missing</Badge>,
                secret && <Age at={secret.updated_at} />,
                <span class="name">{secret?.used_by.join(", ")}</span>,
                <ActionButton action={setSecret(subject, entry, secret?.version ?? 0)} inRow />,
              ];
            }}
            none="It names no secret that you may see."
          />
        )}
      </Answer>
    </Section>
  );
}

function Images({ subject }: { subject: Subject }): VNode {
  const live = useImages(subject);
  return (
    <Section title="Images">
      <div class="filters">
        <ActionButton action={updateImages(subject, newerOf(live.data))} />
      </div>
      <Answer live={live}>
        {(images) => (
          <Table
            header={["Image", "State", "Has", "Latest", "Asked", "Detail"]}
            items={images}
            row={({ image, state, digest, latest, checked_at, detail }) => [
              <code>{image}</code>,
              <Badge state={IMAGE_TONES[state] ?? state}>{state}</Badge>,
              digest && <code title={digest}>{shortDigest(digest)}</code>,
              latest && <code title={latest}>{shortDigest(latest)}</code>,
              checked_at !== null && <Age at={checked_at} />,
              detail && <Reason detail={detail} />,
            ]}
            none="No node has told of its images yet."
          />
        )}
      </Answer>
    </Section>
  );
}
