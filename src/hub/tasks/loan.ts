// A node that lacks a stack knows neither its repository nor the password. For the length of a task it is lent both.
import type { Manifest } from "../../bundle/manifest.ts";
import { type BackupSettings, referencesIn } from "../../bundle/runs.ts";
import { Failure } from "../../core/failure.ts";
import type { Loan } from "../../protocol/stack-backup.ts";
import { authorise, type OperatorCaller } from "../auth/caller.ts";
import type { Hub } from "../hub.ts";
import { resolver } from "../reconcile/revision.ts";
import { readVars } from "../reconcile/vars.ts";
import { DEFAULT_KV_MOUNT } from "../secrets/settings.ts";
import type { NodeRow } from "../stacks/tables.ts";
import { readStatus } from "../status/status.ts";

export interface Lent {
  readonly loan: Loan;
  /** The secrets that the node may read meanwhile. */
  readonly paths: readonly string[];
}

/** Nothing, for a node whose own release has a `backup`. */
export async function loanFor(
  hub: Hub,
  caller: OperatorCaller,
  node: NodeRow,
  stack: string,
): Promise<Lent | undefined> {
  const { node_id, env_id } = node;
  const own = await hub.db
    .selectFrom("node_stacks")
    .select("status")
    .where((eb) => eb.and({ node_id, stack }))
    .executeTakeFirst();
  if (readStatus(own?.status).runs?.some(({ kind }) => kind === "backup")) return undefined;
  // Whoever may publish the stack there could give the node these secrets anyway.
  authorise(caller, { role: "deployer" }, {});
  const {
    format,
    renderer,
    backup,
    entries,
    vars: names,
    values,
    allow_privileged,
  } = await lastWithBackup(hub, env_id, stack);
  const used = [backup.repository, backup.password, ...Object.values(backup.env)].flatMap(referencesIn);
  const needed = entries.filter((entry) => used.includes(entry.var));
  const plain = names.filter((name) => used.includes(name));
  const resolve = resolver(
    (await readVars(hub.db, env_id, plain)).filter((one) => one.stack === "" || one.stack === stack),
  );
  const vars: Record<string, string> = {};
  for (const name of plain) {
    const value = resolve(node_id, name);
    if (value) vars[name] = value;
  }
  const manifest = { format, renderer, stack, backup, entries: needed, vars: plain, values, allow_privileged };
  const mount = hub.settings.vault?.outside?.kvMount ?? DEFAULT_KV_MOUNT;
  return { loan: { manifest, vars, mount }, paths: needed.map(({ path }) => path) };
}

async function lastWithBackup(
  { db }: Hub,
  env_id: string,
  stack: string,
): Promise<Manifest & { backup: BackupSettings }> {
  const rows = await db
    .selectFrom("bundles as b")
    .innerJoin("published as p", (on) => on.onRef("p.env_id", "=", "b.env_id").onRef("p.sha", "=", "b.sha"))
    .leftJoin("revisions as r", (on) => on.onRef("r.env_id", "=", "b.env_id").onRef("r.sha", "=", "b.sha"))
    .select(["b.manifest", "b.uploaded_at", "r.id"])
    .where((eb) => eb.and({ "b.env_id": env_id, "b.stack": stack }))
    .execute();
  const found = rows
    .sort((a, b) => (b.id ?? 0) - (a.id ?? 0) || b.uploaded_at - a.uploaded_at)
    .map(({ manifest }) => JSON.parse(manifest))
    .find((manifest: Manifest) => manifest.backup);
  if (found) return found;
  throw new Failure("NOT_FOUND", `The hub has no bundle of ${stack} in ${env_id} with a \`backup\`.`, {
    remedy: "Name the repository with --repository, and its password in RESTIC_PASSWORD.",
  });
}

export async function endOldLoans(hub: Hub): Promise<"idle" | undefined> {
  const open = await hub.db.selectFrom("tasks").select(["id", "ends_at"]).where("lent", "is not", null).execute();
  const over = open.filter(({ ends_at }) => ends_at < hub.clock.now()).map(({ id }) => id);
  if (over.length > 0)
    await hub.write([], ({ db }) => db.updateTable("tasks").set({ lent: null }).where("id", "in", over).execute());
  return open.length > 0 ? undefined : "idle";
}
