// The actions that set a var or a secret.
import type { Overview } from "../../protocol/overview.ts";
import { call } from "../data/api.ts";
import { count } from "../parts/text.tsx";
import type { Action } from "./action.ts";
import { linesOf, nameOf, paramsOf, type Subject, whereField } from "./subject.ts";

/** For this stack only, so that no other gets a new release from its page. */
export function setVar(subject: Subject, name: string, now: string | undefined): Action {
  const { env, stack, version: if_version } = subject;
  return {
    label: "Set",
    title: `Set ${name} for ${nameOf(subject)}`,
    route: "POST /v1/envs/:env/vars",
    fields: [
      {
        name: "value",
        label: "Value",
        initial: now,
        hint: "Every viewer can read it. A password belongs in a secret.",
      },
      whereField(subject),
    ],
    async rehearse({ value = "", node }) {
      const send = (dry_run: boolean) =>
        call("POST", "/v1/envs/:env/vars", {
          params: { env },
          body: { stack, node_id: node || undefined, values: { [name]: value }, if_version, dry_run },
        });
      const { stacks, warnings } = await send(true);
      const lines = await linesOf(stacks[0]?.nodes ?? [], paramsOf(subject), "Will deploy the new value, with");
      return {
        lines: lines.length > 0 ? lines : [{ text: "No node's value would change." }],
        warnings,
        async run() {
          const [changed] = (await send(false)).stacks;
          return {
            lines: [{ state: "done", text: `Saved. ${count(changed?.node_count ?? 0, "node")} will deploy it.` }],
          };
        },
      };
    },
  };
}

/** `if_version` is the secret's own, or 0 if there is none yet. */
export function setSecret(
  { env }: Subject,
  { path, key, var: name }: Overview["secrets"][number],
  if_version: number,
): Action {
  const send = (value: string, dry_run: boolean) =>
    call("PUT", "/v1/envs/:env/secrets", { params: { env }, body: { path, key, value, if_version, dry_run } });
  return {
    label: "Set",
    title: `Set the secret ${name} in ${env}`,
    route: "PUT /v1/envs/:env/secrets",
    fields: [
      {
        name: "value",
        label: "Value",
        kind: "secret",
        required: true,
        hint: "It is never shown again. A final line end is left out.",
      },
    ],
    async rehearse() {
      const { version, used_by } = await send("", true);
      const users = `It is used by ${used_by.join(", ") || "no published stack"}.`;
      return {
        lines: [{ subject: path, text: `The key "${key}" is set, in version ${version}. ${users}` }],
        async run({ values: { value = "" } }) {
          await send(value.replace(/\n$/, ""), false);
          return {
            lines: [
              {
                state: "done",
                text: `Stored as version ${version}. Choose "Deploy secrets" to have the nodes take it now.`,
              },
            ],
          };
        },
      };
    },
  };
}
