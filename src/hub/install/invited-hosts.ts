// A host that came by an invite is no node until it is approved, so nothing that is meant for nodes can reach it.
import { randomBytes } from "node:crypto";
import { Failure } from "../../core/failure.ts";
import { printable } from "../../core/text.ts";
import { statements } from "../../protocol/credentials.ts";
import type { Admission, InviteClaim, KeyProof } from "../../protocol/invites.ts";
import { inviteApi } from "../../protocol/routes/invites.ts";
import { isLimited, type OperatorCaller, requireScope, viewerIn } from "../auth/caller.ts";
import { type Route, route } from "../http/route.ts";
import type { Hub } from "../hub.ts";
import { addNode, joinSettings } from "../nodes/nodes.ts";
import { findEnrolment, isSignedBy } from "../secrets/credentials/enrolments.ts";
import { topics } from "../store/bus.ts";
import { envLock, findNode, requireEnv } from "../store/lookup.ts";
import type { Db, Tx } from "../store/transaction.ts";
import { type InviteRow, refusedInvite, requireInvite, waitingHosts } from "./invites.ts";
import type { InstallTables } from "./tables.ts";

type Host = InstallTables["invited_hosts"];

function findHost(db: Db, column: "node_id" | "public_key", value: string): Promise<Host | undefined> {
  return db.selectFrom("invited_hosts").selectAll().where(column, "=", value).executeTakeFirst();
}

/** Clones share a host name, and an operator may yet want that name for a node, so the id is never the bare name. */
async function freeId(db: Db, { prefix }: InviteRow, hostname: string): Promise<string> {
  const plain = (hostname.split(".")[0] ?? "").replace(/[^\w-]/g, "").replace(/^[_-]+/, "");
  for (;;) {
    const id = `${prefix ?? (plain.slice(0, 63) || "node")}-${randomBytes(3).toString("hex")}`;
    if (!(await findNode(db, id)) && !(await findHost(db, "node_id", id))) return id;
  }
}

/** The host that this very machine already is, while it waits or is a node with that key. */
async function sameHost(db: Db, envId: string, machine: string, key: string | undefined): Promise<Host | undefined> {
  const host = key === undefined ? undefined : await findHost(db, "public_key", key);
  if (host?.machine !== machine || host.env_id !== envId) return undefined;
  if (host.grant_jti === null) return host;
  const enrolment = await findEnrolment(db, host.node_id);
  return enrolment?.offered_jti === host.grant_jti || enrolment?.public_key === key ? host : undefined;
}

async function approve(hub: Hub, tx: Tx, host: Host, actor: string): Promise<Host> {
  const { node_id, env_id, invite_id } = host;
  await tx.lock(`node:${node_id}`);
  if (await findNode(tx.db, node_id)) {
    throw new Failure("CONFLICT", `A node has taken the id ${node_id} while this host waited.`, {
      remedy: `Turn the host away with \`tugd node reject ${node_id}\`, and run the invite's line there again.`,
    });
  }
  const invite = await tx.db
    .selectFrom("invites")
    .select("labels")
    .where("id", "=", invite_id)
    .executeTakeFirstOrThrow();
  await addNode(hub, tx, env_id, { node_id, labels: JSON.parse(invite.labels) }, actor);
  const grant_jti = (await findEnrolment(tx.db, node_id))?.offered_jti ?? null;
  await tx.db.updateTable("invited_hosts").set({ grant_jti }).where("node_id", "=", node_id).execute();
  return { ...host, grant_jti };
}

async function admit(hub: Hub, tx: Tx, invite: InviteRow, claim: InviteClaim, address?: string): Promise<Host> {
  const { id: invite_id, env_id, count, used } = invite;
  const { hostname, machine, fresh } = claim;
  if (used >= count)
    throw refusedInvite(`${invite_id} is used up: it was for ${count} ${count === 1 ? "host" : "hosts"}`);
  if (await findHost(tx.db, "public_key", fresh.key)) {
    throw new Failure("CONFLICT", "Another host has that key.", { remedy: "Run the line again." });
  }
  const node_id = await freeId(tx.db, invite, hostname);
  const from = { hostname: printable(hostname), machine, public_key: fresh.key, address: address ?? null };
  const host = { node_id, env_id, invite_id, ...from, asked_at: tx.now, grant_jti: null };
  await tx.db.insertInto("invited_hosts").values(host).execute();
  await tx.db
    .updateTable("invites")
    .set({ used: used + 1 })
    .where("id", "=", invite_id)
    .execute();
  const actor = `invite:${invite_id}`;
  if (invite.auto_approve) return approve(hub, tx, host, actor);
  const detail = `Asks to join${address ? ` from ${address}` : ""}. Let it in with \`tugd node approve ${node_id}\`.`;
  tx.event({ actor, envId: env_id, nodeId: node_id, kind: "node.pending", detail });
  tx.wake(topics.fleet);
  return host;
}

const claim = route(inviteApi.claim, async ({ hub, body, request }): Promise<Admission> => {
  const { secret, machine, fresh, earlier } = body;
  // Checked before the write, so that a stranger cannot make the hub take a lock.
  const { env_id } = await requireInvite(hub.db, secret, hub.clock.now());
  const isProven = ({ key, signature }: KeyProof): boolean => isSignedBy(key, statements.holds(secret), signature);
  if (!isProven(fresh) || (earlier && !isProven(earlier))) throw refusedInvite("came with a key that did not sign it");
  return hub.write(envLock(env_id), async (tx) => {
    const invite = await requireInvite(tx.db, secret, tx.now);
    const host =
      (await sameHost(tx.db, env_id, machine, earlier?.key)) ??
      (await sameHost(tx.db, env_id, machine, fresh.key)) ??
      (await admit(hub, tx, invite, body, request.address));
    return {
      join: { node_id: host.node_id, ...joinSettings(hub, await requireEnv(tx.db, env_id)) },
      key: host.public_key === fresh.key ? "fresh" : "earlier",
      pending: host.grant_jti === null,
    };
  });
});

const pending = route(inviteApi.pending, async ({ hub, caller, query }) => {
  requireScope(caller, query.env);
  const rows = await waitingHosts(hub.db)
    .innerJoin("invites", "invites.id", "invited_hosts.invite_id")
    .select(["node_id", "invited_hosts.env_id", "invite_id", "labels", "hostname", "address", "asked_at"])
    .orderBy("asked_at")
    .orderBy("node_id")
    .execute();
  // A token that is limited to stacks sees only the nodes that have them.
  const isWide = (viewer: OperatorCaller | undefined): boolean => viewer !== undefined && !isLimited(viewer);
  const isShown = (envId: string): boolean => isWide(viewerIn(caller, envId)) && (query.env ?? envId) === envId;
  const shown = rows.filter(({ env_id }) => isShown(env_id));
  return { now: hub.clock.now(), pending: shown.map((row) => ({ ...row, labels: JSON.parse(row.labels) })) };
});

async function withHost<T>(
  hub: Hub,
  caller: OperatorCaller,
  nodeId: string,
  work: (tx: Tx, host: Host) => Promise<T>,
): Promise<T> {
  const requireHost = async (db: Db): Promise<Host> => {
    const host = await findHost(db, "node_id", nodeId);
    if (!host) throw notWaiting(nodeId);
    requireScope(caller, host.env_id);
    return host;
  };
  const { env_id } = await requireHost(hub.db);
  return hub.write(envLock(env_id), async (tx) => work(tx, await requireHost(tx.db)));
}

function notWaiting(nodeId: string, remedy = "`tugd node list` shows those that wait as `pending`."): Failure {
  return new Failure("NOT_FOUND", `No host waits for approval as ${nodeId}.`, { remedy });
}

const approveRoute = route(inviteApi.approve, ({ hub, caller, actor, params }) =>
  withHost(hub, caller, params.node, async (tx, host) => {
    const { node_id, env_id } = host;
    if (host.grant_jti === null) await approve(hub, tx, host, actor);
    else if ((await findNode(tx.db, node_id))?.revoked_at !== null) throw notWaiting(node_id, "It was revoked.");
    return { node_id, env_id };
  }),
);

const reject = route(inviteApi.reject, ({ hub, caller, actor, params }) =>
  withHost(hub, caller, params.node, async (tx, { node_id, env_id, grant_jti }) => {
    if (grant_jti !== null) throw notWaiting(node_id, `It was approved. Run \`tugd node revoke ${node_id}\`.`);
    await tx.db.deleteFrom("invited_hosts").where("node_id", "=", node_id).execute();
    tx.event({ actor, envId: env_id, nodeId: node_id, kind: "node.rejected", detail: "Turned away." });
    tx.wake(topics.fleet);
  }),
);

export const invitedHostRoutes: readonly Route[] = [claim, pending, approveRoute, reject];
