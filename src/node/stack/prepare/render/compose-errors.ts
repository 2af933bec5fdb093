import { Failure } from "../../../../core/failure.ts";
import { tail } from "../../../../core/text.ts";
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

// Compose quotes the part of an env file that it stumbles over, which is often a password or a line of a key.

/** An env file that Compose reads, under the name that its author knows. */
export interface KnownEnvFile {
  readonly name: string;
  readonly text: string;
}

export type KnownEnvFiles = ReadonlyMap<string, KnownEnvFile>;

interface Cause {
  /** In Compose's words. */
  readonly said: RegExp;
  /** Finds the line where Compose does not count it, or counts it in a rendered file. */
  readonly line?: RegExp;
  readonly fact: string;
  readonly remedy: string;
}

/** As many as a message would name. */
const MAX_NAMES = 50;
const UNREADABLE = /failed to (?:read|load|parse env_file) (.+?): (.*)/s;
const LITERAL_DOLLAR = "For a `$` that is meant as it stands, put the value in single quotes.";
const CAUSES: readonly Cause[] = [
  {
    said: /^line \d+: (unexpected character|key cannot contain)/,
    fact: "this is not an assignment",
    remedy: "Write each variable as NAME=value, and put a value that spans lines in quotes.",
  },
  { said: /^line \d+: unterminated/, fact: "a quote is not closed by here", remedy: "Close it." },
  {
    said: /^Invalid template/i,
    line: /^[^#=]*=\s*(?![\s']).*(?<![$\\])\$\{(?![A-Za-z_]\w*(\}|:?[-+?]))/,
    fact: "a `${` begins no reference to a variable",
    remedy: LITERAL_DOLLAR,
  },
  {
    said: /^(variable '|no variable name)/,
    line: /^\s*(=|[^#=\s]+\s)/,
    fact: "this is not an assignment",
    remedy: "With `format: raw`, write each variable as NAME=value on one line, with no space before the `=`.",
  },
  { said: /^invalid utf8/, fact: "it is not UTF-8", remedy: "Save the file as UTF-8." },
  { said: /^read .*: is a directory/, fact: "it is a folder", remedy: "Name a file." },
  { said: /^open .*: permission denied/, fact: "tugd may not read it", remedy: "Check its owner and mode." },
];
const OTHER_CAUSE = {
  fact: "Compose cannot read it",
  remedy: "`docker compose config` in the stack's folder says why.",
};

/** `undefined` if Compose's complaint is not about an env file. */
function envFileInvalid(stderr: string, files: KnownEnvFiles, projectDir: string): Failure | undefined {
  const [, path, reason = ""] = UNREADABLE.exec(stderr) ?? [];
  if (path === undefined) return undefined;
  const { name, text } = files.get(path) ?? { name: path.replace(`${projectDir}/`, ""), text: "" };
  const cause = CAUSES.find(({ said }) => said.test(reason));
  const line = (cause?.line && lineOf(text, cause.line)) ?? /^(?:invalid utf8 bytes at )?line (\d+)/.exec(reason)?.[1];
  const { fact, remedy } = cause ?? OTHER_CAUSE;
  return new Failure("COMPOSE_INVALID", `${name}${line ? `, line ${line}` : ""}: ${fact}.`, { remedy });
}

/** For an unset variable whose "name" is more likely the rest of a password that has a `$` in it. */
function strayDollar(unset: readonly string[], files: KnownEnvFiles): Failure | undefined {
  for (const variable of unset
    .toSorted()
    .filter((name) => /^\w+$/.test(name))
    .slice(0, MAX_NAMES)) {
    // As people write a reference: in capitals, and not in the middle of a word.
    const before = /^[A-Z][A-Z\d_]+$/.test(variable) ? '[^\\s=:/@,"$]' : "[^$]";
    const pattern = new RegExp(`^(?!\\s*#).*${before}\\$${variable}\\b`);
    for (const { name, text } of files.values()) {
      const line = lineOf(text, pattern);
      if (line === undefined) continue;
      return new Failure(
        "ENV_INCOMPLETE",
        `${name}, line ${line}: a \`$\` refers to a variable that nothing supplies.`,
        {
          remedy: `Give that variable a value. ${LITERAL_DOLLAR}`,
        },
      );
    }
  }
  return undefined;
}

function lineOf(text: string, pattern: RegExp): number | undefined {
  return text.split("\n").findIndex((line) => pattern.test(line)) + 1 || undefined;
}
