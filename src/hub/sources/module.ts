import { randomBytes } from "node:crypto";
import { Failure } from "../../core/failure.ts";
import {
  type AddSourceRequest,
  type SourceView,
  sourceApi,
  sourceOptionsSchema,
} from "../../protocol/routes/sources.ts";
import { isLimited, type OperatorCaller, whoIs } from "../auth/caller.ts";
import { driftIn } from "../declared/drift.ts";
import { readEnv } from "../declared/state.ts";
import { boundedBody } from "../http/input.ts";
import { route } from "../http/route.ts";
import type { Hub, Module } from "../hub.ts";
import { requireEnv } from "../store/lookup.ts";
import { type Address, isUnprotected, readAddress, urlOf } from "./address.ts";
import { followerOf } from "./follow.ts";
import { optionsOf } from "./look.ts";
import { credentialsOf, findSource, inWorkshop, requireSource, SOURCES, sealCredentials } from "./records.ts";
import type { SourceRow, SourceStatus } from "./tables.ts";
import { isSigned } from "./webhook.ts";

const MAX_SOURCES = 100;
/** GitHub's own limit. */
const MAX_WEBHOOK_BYTES = 25 * 1024 * 1024;

/** A token sees the sources that can do no more than it can see. */
function maySee(caller: OperatorCaller, source: SourceRow): boolean {
  const envs: string[] = JSON.parse(source.envs);
  const isWithin = caller.envs.length === 0 || (envs.length > 0 && envs.every((id) => caller.envs.includes(id)));
  return isWithin && !isLimited(caller);
}

async function viewsOf(hub: Hub, caller: OperatorCaller, sources: readonly SourceRow[]): Promise<SourceView[]> {
  const declared = sources.length > 0 ? await hub.db.selectFrom("declarations").select("env_id").execute() : [];
  const envs = await Promise.all(declared.map(({ env_id }) => readEnv(hub.db, env_id)));
  return sources.map((source) => {
    const { name, url, deploy_key, created_by, created_at } = source;
    const {
      commit = null,
      synced_at = null,
      checked_at = null,
      warnings = [],
      failure,
    }: SourceStatus = JSON.parse(source.status);
    const drift = envs.flatMap((env) => {
      const own = [...env.declared.stacks].flatMap(([stack, record]) => (record.source === name ? stack : []));
      return own.length > 0 ? driftIn(env, caller).filter(({ stack }) => stack === null || own.includes(stack)) : [];
    });
    return {
      ...{ name, url, envs: JSON.parse(source.envs), ...optionsOf(source) },
      state: failure ? (failure.isWait ? "waiting" : "failed") : commit ? "synced" : "new",
      ...{ commit, synced_at, checked_at, warnings, drift, deploy_key, created_by, created_at },
      failure: failure
        ? { since: failure.since, commit: failure.commit, code: failure.code, detail: failure.detail }
        : null,
      webhook_url: `${hub.settings.publicUrl}/v1/sources/${name}/webhook`,
    };
  });
}

function addressOf(
  { settings }: Hub,
  { url, deploy_key, known_hosts, ca }: AddSourceRequest,
): NonNullable<ReturnType<typeof readAddress>> {
  const found = readAddress(url.trim());
  const refuse = (fact: string, remedy: string): Failure => new Failure("INPUT_INVALID", fact, { remedy });
  // The address is not repeated, for it may hold a password.
  if (!found) {
    throw refuse(
      "That is not the address of a repository on a server.",
      "Write it like https://git.example.com/ops/fleet.git or git@git.example.com:ops/fleet.git.",
    );
  }
  const { scheme } = found.address;
  if (isUnprotected(found.address) && !settings.insecureHttp)
    throw refuse(
      `Anyone on the way could change what comes over ${scheme}://, and the hub would deploy it.`,
      "Use HTTPS or SSH.",
    );
  if ((deploy_key || known_hosts) && scheme !== "ssh")
    throw refuse(
      "A deploy key and known hosts are for SSH.",
      "Give an address like git@git.example.com:ops/fleet.git.",
    );
  if (ca && scheme !== "https") throw refuse("A CA is for HTTPS.", "Leave it out.");
  return found;
}

async function keysFor(hub: Hub, address: Address, request: AddSourceRequest, before: SourceRow | undefined) {
  if (address.scheme !== "ssh") return { privateKey: undefined, publicKey: null };
  const privateKey = request.deploy_key ?? (before && (await credentialsOf(hub, before)).sshKey);
  return inWorkshop(hub, { address, sshKey: privateKey }, async (shop) =>
    privateKey ? { privateKey, publicKey: await shop.publicKey() } : shop.newKeyPair(`tugd-${request.name}`),
  );
}

const add = route(sourceApi.add, async ({ hub, caller, actor, body }) => {
  const { name, envs } = body;
  const { address, login } = addressOf(hub, body);
  if (body.privileged && !caller.privileged)
    throw new Failure("FORBIDDEN", `The token ${actor} may not deploy privileged bundles, so no source of its may.`);
  const before = body.replace ? await findSource(hub.db, name) : undefined;
  const { privateKey: sshKey, publicKey } = await keysFor(hub, address, body, before);
  const webhookSecret = before
    ? (await credentialsOf(hub, before)).webhookSecret
    : `whsec_${randomBytes(32).toString("base64")}`;
  const credentials = await sealCredentials(hub, name, { webhookSecret, login, sshKey, ca: body.ca });
  const added = await hub.write(SOURCES, async (tx) => {
    for (const envId of envs) await requireEnv(tx.db, envId);
    if (before) await tx.db.deleteFrom("sources").where("name", "=", name).execute();
    const others = await tx.db.selectFrom("sources").select("name").execute();
    if (others.some((other) => other.name === name))
      throw new Failure("CONFLICT", `The name ${name} is taken.`, { remedy: "Add --replace, which keeps its keys." });
    if (others.length >= MAX_SOURCES)
      throw new Failure("TOO_LARGE", `A hub may have at most ${MAX_SOURCES} sources.`, { remedy: "Remove one." });
    const row: SourceRow = {
      ...{
        name,
        url: urlOf(address),
        envs: JSON.stringify(envs),
        options: JSON.stringify(sourceOptionsSchema.parse(body)),
      },
      ...{ credentials, deploy_key: publicKey, known_hosts: body.known_hosts ?? null },
      status: JSON.stringify({ isAlarmed: before && JSON.parse(before.status).isAlarmed }),
      ...{ asked: 0, answered: 0, due_at: tx.now, claim: null, created_by: actor, created_at: tx.now },
    };
    await tx.db.insertInto("sources").values(row).execute();
    const detail = `Added the source ${name}, ${row.url}, for ${envs.join(", ") || "every environment"}.`;
    tx.event({ actor, kind: "source.added", detail });
    tx.wake(SOURCES);
    return row;
  });
  const [view] = await viewsOf(hub, caller, [added]);
  return { ...(view as SourceView), webhook_secret: before ? null : webhookSecret };
});

const list = route(sourceApi.list, async ({ hub, caller }) => {
  const all = await hub.db.selectFrom("sources").selectAll().orderBy("name").execute();
  return {
    now: hub.clock.now(),
    sources: await viewsOf(
      hub,
      caller,
      all.filter((one) => maySee(caller, one)),
    ),
  };
});

/** Gives the count of looks that answers it. Many who ask at once share one look. */
function askForLook(hub: Hub, name: string): Promise<number> {
  return hub.write(SOURCES, async (tx) => {
    const asked = (await requireSource(tx.db, name)).asked + 1;
    await tx.db.updateTable("sources").set({ asked }).where("name", "=", name).execute();
    tx.wake(SOURCES);
    return asked;
  });
}

const look = route(sourceApi.look, async ({ hub, caller, params: { name }, request: { signal } }) => {
  if (!maySee(caller, await requireSource(hub.db, name)))
    throw new Failure("FORBIDDEN", `${whoIs(caller, "The")} may do less than the source ${name}.`);
  const asked = await askForLook(hub, name);
  const bounds = { timeoutMs: 2 * hub.settings.limits.source_s * 1000, signal };
  const isAnswered = ({ answered }: SourceRow): boolean => answered >= asked;
  const source = await hub.bus.poll(SOURCES, bounds, () => requireSource(hub.db, name), isAnswered);
  if (isAnswered(source)) return (await viewsOf(hub, caller, [source]))[0] as SourceView;
  throw new Failure("WAIT_TIMEOUT", `The hub has not yet looked at ${name}.`, { remedy: "See `tugd source list`." });
});

const webhook = route(sourceApi.webhook, async ({ hub, params, request }) => {
  const source = await findSource(hub.db, params.name);
  // A stranger does not learn which names there are.
  const secret = source ? (await credentialsOf(hub, source)).webhookSecret : randomBytes(32).toString("base64");
  if (!(await isSigned(request.headers, boundedBody(request, MAX_WEBHOOK_BYTES), secret, hub.clock.now())))
    throw new Failure("UNAUTHENTICATED", "The webhook is not signed with this source's secret.");
  await askForLook(hub, params.name);
});

const remove = route(sourceApi.remove, ({ hub, actor, params }) =>
  hub.write(SOURCES, async (tx) => {
    const { name } = await requireSource(tx.db, params.name);
    await tx.db.deleteFrom("sources").where("name", "=", name).execute();
    tx.event({ actor, kind: "source.removed", detail: `Removed the source ${name}. Its stacks keep running.` });
    tx.wake(SOURCES);
  }),
);

/** Follows Git repositories. */
export const sourcesModule: Module = {
  routes: [add, list, look, webhook, remove],
  start: async (hub) => followerOf(hub).start(),
  stop: (hub) => followerOf(hub).stop(),
};
