import { Failure } from "../../../../core/failure.ts";
import { tail } from "../../../../core/text.ts";
import { envFileInvalid, strayDollar } from "./env-file-errors.ts";
import type { Project } from "./project.ts";

const MAX_REASON_BYTES = 2000;
const UNSET = /The \\?"([^"\\\s]+)\\?" variable is not set|required variable (\S+) is missing a value/g;

/** Compose only warns of a variable that nothing supplies, and goes on with an empty one. */
export function refuseUnset(stderr: string, { envFiles, bundle }: Project): void {
  const refused = [...stderr.matchAll(UNSET)].filter(
    ([, warned = ""]) => !bundle.manifest.may_be_unset?.includes(warned),
  );
  const names = [...new Set(refused.map(([, warned, required]) => warned ?? required ?? ""))];
  if (names.length > 0) throw strayDollar(names, envFiles) ?? envIncomplete(names);
}

export function envIncomplete(names: readonly string[]): Failure {
  const sorted = names.toSorted();
  const hint = names.includes("PWD") ? " Write `.` for ${PWD}." : "";
  return new Failure("ENV_INCOMPLETE", `Nothing supplies ${sorted.slice(0, 50).join(", ")}.`, {
    remedy: `Give each a value in .env.template or .env, name it under \`secrets\` or \`vars\` in tugd.yaml and set it, list it under \`may_be_unset\` there, or write a default: \${${sorted[0]}:-value}.${hint}`,
  });
}

/** Compose's own reason, on one line, without its warnings or the folder in which it ran. */
export function composeInvalid(stderr: string, { dir: projectDir, envFiles }: Project): Failure {
  const inEnvFile = envFileInvalid(stderr, envFiles, projectDir);
  if (inEnvFile) return inEnvFile;
  if (/MarshalJSON for type \S*SSHKey/.test(stderr)) {
    return new Failure("COMPOSE_INVALID", "Compose cannot write out a `build.ssh` entry that has a key's path.", {
      remedy: "Give the key to the build under `build.secrets`.",
    });
  }
  const lines = stderr.split("\n").filter((line) => !/^(time=\S+ level=warning |WARN\[)/.test(line));
  const reason = lines.join(" ").replaceAll(`${projectDir}/`, "").replaceAll(projectDir, ".").replace(/\s+/g, " ");
  const fact = tail(reason.trim(), MAX_REASON_BYTES).replace(/\.$/, "") || "it gave no reason";
  return new Failure("COMPOSE_INVALID", `Compose rejects the stack: ${fact}.`, {
    remedy: "Correct it; `tugd check DIR` tries it without a node.",
  });
}
