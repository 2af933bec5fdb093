import { existsSync } from "node:fs";
import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { Readable } from "node:stream";
import { gzipSync } from "node:zlib";
import { writeTar } from "../../bundle/archive.ts";
import type { Entry } from "../../bundle/types.ts";
import { attempt } from "../../core/attempt.ts";
import { sha256 } from "../../core/canonical-json.ts";
import { collect } from "../../core/chunks.ts";
import { Failure } from "../../core/failure.ts";
import { installationAt } from "../../platform/installation.ts";
import { decodeInvitation, type Invitation } from "../../protocol/invites.ts";
import { encodeJoin, type Join } from "../../protocol/join.ts";
import { fleetApi } from "../../protocol/routes/fleet.ts";
import { hubApi } from "../../protocol/routes/hub.ts";
import { inviteApi } from "../../protocol/routes/invites.ts";
import { type JoinCaller, type OperatorCaller, requireScope } from "../auth/caller.ts";
import { bearerOf } from "../auth/tokens.ts";
import { Reply, route } from "../http/route.ts";
import type { Module } from "../hub.ts";
import { type Hub, perHub } from "../hub.ts";
import { keyringOf } from "../keys/keyring.ts";
import { addNode } from "../nodes/nodes.ts";
import { findEnrolment } from "../secrets/credentials/enrolments.ts";
import { ROLES, verifyJwt } from "../secrets/credentials/jwts.ts";
import { envLock, findNode, requireNode } from "../store/lookup.ts";
import type { Tx } from "../store/transaction.ts";
import { unlessUndone } from "../store/undone.ts";
import { invitedHostRoutes } from "./invited-hosts.ts";
import { inviteRoutes, refusedInvite, requireInvite } from "./invites.ts";
import { installLine, renderKit } from "./kit.ts";
import { packageRoutes, packagesForKit, packingOf, storeOwnPackage } from "./packages.ts";

// Packed once, so that the digest in a kit still holds if the hub's files are upgraded beneath it.
const agentPackageOf = perHub(() => packAgent());

/** `ticketOf` is asked last, for it may make a grant. */
async function kitReply(hub: Hub, ticketOf: () => Promise<Join | Invitation>): Promise<Reply> {
  const offer = { packages: await packagesForKit(hub), agentSha256: (await agentPackageOf(hub)).sha256 };
  const headers = { "content-type": hubApi.installKit.produces, "cache-control": "no-store" };
  return new Reply(200, headers, renderKit(await ticketOf(), offer));
}

const kit = route(hubApi.installKit, ({ hub, caller, params }) =>
  kitReply(hub, async () =>
    caller.kind === "join" ? ownJoin(caller, params.node) : freshJoin(hub, caller, params.node),
  ),
);

const inviteKit = route(inviteApi.kit, async ({ hub, request }) => {
  const invitation = attempt(() => decodeInvitation(bearerOf(request) ?? ""));
  if (!invitation) throw refusedInvite("is missing, cut short or altered");
  await requireInvite(hub.db, invitation.secret, hub.clock.now());
  return kitReply(hub, async () => invitation);
});

const agentPackage = route(
  hubApi.agentPackage,
  async ({ hub }) =>
    new Reply(200, { "content-type": hubApi.agentPackage.produces }, (await agentPackageOf(hub)).archive),
);

/** The holder of a join string gets back no credential but that one, so a failed install can be tried again. */
function ownJoin({ nodeId, join }: JoinCaller, asked: string): Join {
  if (nodeId === asked) return join;
  throw new Failure("FORBIDDEN", `This join string is for ${nodeId}, not ${asked}.`);
}

async function freshJoin(hub: Hub, caller: OperatorCaller, nodeId: string): Promise<Join> {
  const { env_id } = await requireNode(hub.db, nodeId);
  requireScope(caller, env_id);
  return hub.write(envLock(env_id), async (tx) => {
    if ((await requireNode(tx.db, nodeId, env_id)).revoked_at === null) {
      return addNode(hub, tx, env_id, { node_id: nodeId }, caller.name);
    }
    throw new Failure("CONFLICT", `${nodeId} is revoked.`, { remedy: "Let it in again with `tugd node add`." });
  });
}

export async function joinCaller(hub: Hub, join: Join): Promise<JoinCaller> {
  const grant = await verifyJwt((await keyringOf(hub)).signing, join.grant, ROLES.grant, hub.clock.now());
  if (typeof grant === "string") throw refused(grant);
  const { node_id, env_id, grant_jti } = grant.claims;
  const enrolment = await findEnrolment(hub.db, node_id);
  if (grant_jti !== (enrolment?.offered_jti ?? enrolment?.grant_jti)) throw refused("it was superseded or revoked");
  return { kind: "join", nodeId: node_id, envId: env_id, join };
}

function refused(why: string): Failure {
  return new Failure("AGENT_UNAUTHENTICATED", `The grant is refused: ${why}.`, {
    remedy: "Run `tugd node add` again for a new line.",
  });
}

const add = route(fleetApi.addNode, async ({ hub, caller, actor, params, body }) => {
  requireScope(caller, (await findNode(hub.db, body.node_id))?.env_id);
  if (body.dry_run) {
    const { node_id } = body;
    const rehearse = async (tx: Tx) => {
      await addNode(hub, tx, params.env, body, actor);
      return tx.db
        .selectFrom("node_specs")
        .select("stack")
        .where((eb) => eb.and({ node_id, action: "apply" as const }))
        .orderBy("stack")
        .execute();
    };
    const stacks = (await unlessUndone(hub, [], rehearse, () => true)).map(({ stack }) => stack);
    return { node_id, env_id: params.env, join: "", install: "", stacks };
  }
  const join = await hub.write([], (tx) => addNode(hub, tx, params.env, body, actor));
  return { node_id: join.node_id, env_id: join.env_id, join: encodeJoin(join), install: installLine(join) };
});

export const installModule: Module = {
  routes: [add, kit, inviteKit, agentPackage, ...packageRoutes, ...inviteRoutes, ...invitedHostRoutes],
  start: async (hub) => void storeOwnPackage(hub),
  stop: async (hub) => packingOf(hub).under,
};

export interface AgentPackage {
  readonly archive: Buffer;
  readonly sha256: string;
}

/** Packs what a node needs from the hub's own installation. Hubs of one version give the same bytes. */
export async function packAgent(): Promise<AgentPackage> {
  const { root } = installationAt();
  if (!existsSync(join(root, "systemd"))) {
    throw new Failure(
      "NOT_FOUND",
      "This hub was installed without its systemd folder, so it has no agent to hand out.",
      {
        remedy: "Install the hub from the tarball, the .deb or the npm package.",
      },
    );
  }
  const archive = gzipSync(await collect(writeTar(filesForNodes(root))));
  return { archive, sha256: sha256(archive) };
}

async function* filesForNodes(installDir: string): AsyncGenerator<Entry> {
  for (const folder of ["dist", "systemd"]) {
    for (const name of (await readdir(join(installDir, folder))).filter(isForNodes).sort()) {
      const path = `${folder}/${name}`;
      const bytes = await readFile(join(installDir, path));
      const content = () => Readable.from(bytes);
      yield { kind: "file", path, executable: path === "dist/tugd.cjs", size: bytes.length, content };
    }
  }
}

function isForNodes(name: string): boolean {
  return /\.(cjs|service|socket|timer)$/.test(name) && !name.includes("hub");
}
