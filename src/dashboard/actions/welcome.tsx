// What a hub with no stacks shows: the way to the first node, and to the first publish.
import type { VNode } from "preact";
import { shellWord } from "../../core/shell.ts";
import type { Grid } from "../../protocol/grid.ts";
import { Badge } from "../parts/badge.tsx";
import { AddNodeButton } from "./add-node.tsx";
import { Paste } from "./paste.tsx";

export function Welcome({ grid: { rows } }: { grid: Grid }): VNode {
  const online = rows.find(({ state }) => state === "online");
  const awaited = rows.find(({ state }) => state === "new");
  const env = (online ?? awaited)?.env_id ?? "default";
  const hub = new URL(".", location.href).href.replace(/\/$/, "");
  const hasTls = location.protocol === "https:";
  return (
    <section class="card welcome" aria-label="Getting started">
      <h2>Two steps to your first stack</h2>
      <ol>
        <li>
          <h3>Add a node {online ? <Badge state="done" /> : awaited && <Badge state="pending">waiting</Badge>}</h3>
          {online ? (
            <p>{online.node_id} is online.</p>
          ) : (
            <p>
              {awaited
                ? `${awaited.node_id} has not checked in yet. Paste its line there, or add it again for a new line.`
                : "A node is a Linux host with systemd, Docker and Compose. You get one line to paste there, and it needs no open port."}
            </p>
          )}
          <AddNodeButton env={env} isPrimary={!online} />
        </li>
        <li>
          <h3>Publish a Compose project</h3>
          <p>
            On your own machine, in the folder of its <code>compose.yaml</code>. The first command signs you in.
            {hasTls && (
              <>
                {" "}
                If the hub made its own certificate, add <code>--hub-ca ca.pem</code>, from the hub's data folder.
              </>
            )}
          </p>
          <Paste
            label="The commands to publish"
            text={`tugd login ${shellWord(hub)} &&\ntugd init &&\ntugd publish . --env ${env} --wait`}
          />
        </li>
      </ol>
    </section>
  );
}
