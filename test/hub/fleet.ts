import { readFileSync } from "node:fs";
import { join } from "node:path";
import { type PackOptions, packFolder } from "../../src/bundle/pack.ts";
import { decodeJoin } from "../../src/protocol/join.ts";
import { type Files, tempDir } from "../lab/index.ts";
import type { CallOptions, TestHub } from "./harness.ts";

export type WireNode = Awaited<ReturnType<typeof addNode>>;

const packedBefore = new Map<string, Awaited<ReturnType<typeof pack>>>();

/** A real bundle of `shop`. Each `version` has another sha. */
export async function bundleOf(version: string, files: Files = {}, options: Partial<PackOptions> = {}) {
  const isPlain = [...Object.values(files), ...Object.values(options)].every((value) => typeof value === "string");
  if (!isPlain) return pack(version, files, options);
  const key = JSON.stringify([version, files, options]);
  const bundle = packedBefore.get(key) ?? (await pack(version, files, options));
  packedBefore.set(key, bundle);
  return { ...bundle, archive: Buffer.from(bundle.archive) };
}

async function pack(version: string, files: Files, options: Partial<PackOptions>) {
  const compose = `services:\n  web:\n    image: busybox\n    command: [echo, "${version}"]\n`;
  const outFile = join(tempDir(), "bundle.tgz");
  const packed = await packFolder(tempDir({ "compose.yaml": compose, ...files }), {
    stack: "shop",
    ...options,
    outFile,
  });
  return { sha: packed.sha, stack: packed.manifest.stack, archive: readFileSync(outFile) };
}

export type Bundle = Awaited<ReturnType<typeof bundleOf>>;

export const stackPath = (stack = "shop", env = "default") => `/v1/envs/${env}/stacks/${stack}`;

/** Uploads and publishes, and gives the reply with its status. */
export async function tryPublish(
  hub: TestHub,
  bundle: Bundle,
  { env = "default", ...request } = {},
  options?: CallOptions,
) {
  const path = stackPath(bundle.stack, env);
  await hub.ok("PUT", `${path}/bundles/${bundle.sha}`, bundle.archive, options);
  return hub.call("POST", `${path}/publish`, { sha: bundle.sha, ...request }, options);
}

export async function publish(...args: Parameters<typeof tryPublish>) {
  const { status, body } = await tryPublish(...args);
  if (status !== 200) throw new Error(`The publish gave ${status}: ${JSON.stringify(body)}`);
  return body;
}

/** An enrolled node that speaks the protocol and runs nothing. */
export async function addNode(
  hub: Pick<TestHub, "ok" | "call">,
  node_id: string,
  { env = "default", ...request } = {},
) {
  const added = await hub.ok("POST", `/v1/envs/${env}/nodes`, { node_id, ...request });
  const { grant, vault } = decodeJoin(added.join);
  const login = await hub.ok(
    "POST",
    `/v1/auth/${vault.mount}/login`,
    { jwt: grant, role: vault.role },
    { token: null },
  );
  const token: string = login.auth.client_token;
  const stacks = new Map();
  const checkinBody = (extra = {}) => ({
    env_id: env,
    node_id,
    boot_id: "boot-1",
    agent_version: "1",
    host: {},
    stacks: [...stacks.values()],
    ...extra,
  });

  const node = {
    node_id,
    token,
    join: added.join,
    /** What its check-ins say, by stack. */
    stacks,
    checkinBody,
    call: (method: string, path: string, body?: unknown) => hub.call(method, path, body, { token }),
    checkin: (extra = {}) => hub.ok("POST", "/v1/agent/checkin", checkinBody(extra), { token }),
    report: (report: object) => hub.ok("POST", "/v1/agent/report", { stack: "shop", ...report }, { token }),
    directive: async (stack = "shop") => (await node.checkin()).stacks.find(({ name }) => name === stack),
    /** Checks in, and reports that it has done as it was told. */
    async tick() {
      for (const { name, action, desired_sha: sha = null, generation } of (await node.checkin()).stacks) {
        if (action === "none") continue;
        stacks.set(name, { name, applied_sha: sha, generation, containers: [] });
        const [result, work] = action === "down" ? ["down", "down"] : ["applied", "deploy"];
        await node.report({ stack: name, sha, result, work, generation, release_id: `release-${generation}` });
      }
    },
    /** Checks in, and reports that the deploy failed and the release before it was restored. */
    async fail(detail = "web exited with 1") {
      const { desired_sha: sha, generation } = await node.directive();
      const running_sha = stacks.get("shop")?.applied_sha ?? null;
      await node.report({
        sha,
        generation,
        running_sha,
        result: "failed",
        code: "UNHEALTHY",
        work: "rollback",
        detail,
        log_tail: "the log",
      });
    },
  };
  return node;
}

const WITH_SPECS = { host: { supports: ["specs"] } };

/** The spec of `shop`, as today's agent gets it. */
export async function specOf(node: WireNode) {
  return (await node.checkin(WITH_SPECS)).specs.find(({ stack }) => stack === "shop");
}

/** Checks in as today's agent, with what runs and the last attempt. Both went well, unless they say otherwise. */
export function tell(node: WireNode, running: Record<string, unknown>, attempt: object) {
  const { sha, generation } = running;
  node.stacks.set("shop", {
    ...{ name: "shop", applied_sha: sha, generation, containers: [] },
    running: { release_id: `release-${generation}`, health: "healthy", ...running },
    attempt: { state: "succeeded", ...attempt },
  });
  return node.checkin(WITH_SPECS);
}

/** Each node's state for a stack, as `tugd fleet` has it. */
export async function states(hub: TestHub, stack = "shop") {
  const { stacks } = await hub.ok("GET", `/v1/fleet?stack=${stack}`);
  return Object.fromEntries(stacks.map((view) => [view.node_id, view.state]));
}

/** Publishes each version in turn, and has the nodes apply it. Gives the bundles. */
export async function deployInTurn(hub: TestHub, nodes: WireNode[], ...versions: string[]) {
  const bundles: Bundle[] = [];
  for (const version of versions) {
    bundles.push(await bundleOf(version));
    await publish(hub, bundles.at(-1));
    for (const node of nodes) await node.tick();
  }
  return bundles;
}
