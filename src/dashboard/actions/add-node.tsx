import type { VNode } from "preact";
import { call, get, Refusal } from "../data/api.ts";
import { useLive } from "../data/live.ts";
import type { Action } from "./action.ts";
import { ActionButton, Rights } from "./button.tsx";

const EVERY_MS = 30_000;

function labelsIn(text: string): Record<string, string> {
  const pairs = text
    .split(/[\s,]+/)
    .filter(Boolean)
    .map((pair) => pair.split(/=(.*)/, 2));
  if (pairs.every((pair) => pair.length === 2)) return Object.fromEntries(pairs);
  throw new Refusal(422, { code: "INPUT_INVALID", detail: "Write each label like role=web." });
}

function addNode(envs: readonly string[], initial: string | undefined): Action {
  return {
    label: "Add a node",
    title: "Add a node",
    route: "POST /v1/envs/:env/nodes",
    fields: [
      { name: "name", label: "Name", required: true, hint: "Such as web-1." },
      {
        name: "env",
        label: "Environment",
        choices: envs.map((env) => [env, env]),
        initial: envs.find((env) => env === initial),
      },
      { name: "labels", label: "Labels", hint: "Optional. Such as role=web site=berlin." },
      {
        name: "key",
        label: "Upgrade key",
        hint: "Optional. Your public key from tugd keygen, which lets you upgrade it through the hub.",
      },
    ],
    async rehearse({ name = "", env = "", labels = "", key = "" }) {
      const body = {
        node_id: name.trim(),
        labels: labels.trim() ? labelsIn(labels) : undefined,
        upgrade_keys: key.trim() ? [key.trim()] : undefined,
        if_new: true,
      };
      const send = (dry_run: boolean) =>
        call("POST", "/v1/envs/:env/nodes", { params: { env }, body: { ...body, dry_run } });
      const { node_id, stacks = [] } = await send(true);
      return {
        lines: [{ subject: node_id, text: `Joins ${env}, and gets ${stacks.join(", ") || "no stack yet"}.` }],
        async run() {
          const text = `Paste this line on ${node_id}, as root. It enrols one host, and soon expires.`;
          return { lines: [{ state: "done", text }], paste: (await send(false)).install };
        },
      };
    },
  };
}

export function AddNodeButton({
  env,
  isPrimary = false,
}: {
  env?: string | undefined;
  isPrimary?: boolean;
}): VNode | null {
  const { data } = useLive((signal) => get("/v1/envs", { signal }), [], { everyMs: EVERY_MS, aside: true });
  if (!data) return null;
  const envs = data.envs.toSorted((a, b) => b.nodes - a.nodes).map(({ env_id }) => env_id);
  return (
    <Rights>
      <ActionButton action={addNode(envs, env)} isPrimary={isPrimary} />
    </Rights>
  );
}
