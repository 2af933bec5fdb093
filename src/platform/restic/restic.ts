// The restic program. Data goes between it and the disk, and never through this process.
import { join } from "node:path";
import { z } from "zod";
import { attempt } from "../../core/attempt.ts";
import { asKeyFile } from "../../core/decode.ts";
import { Failure } from "../../core/failure.ts";
import type { Secret } from "../../core/secret.ts";
import { clipped } from "../../core/text.ts";
import { systemDisk } from "../disk.ts";
import type { Lock } from "../locks.ts";
import { type ProcessResult, runProcess } from "../run-process.ts";
import { backendOf } from "./repository.ts";

export interface Access {
  readonly repository: string;
  readonly password: Secret;
  /** Of `VARIABLES` only. */
  readonly env: Readonly<Record<string, string>>;
}

export interface Session {
  /** A private folder for key files and restic's own temporary ones. */
  readonly workDir: string;
  /** Without it nothing is cached, so that all comes from the repository as it is now. */
  readonly cacheDir?: string | undefined;
  readonly signal: AbortSignal;
  readonly lock?: Lock | undefined;
}

/** The snapshots that have all these tags, and this host if one is given. */
export interface Series {
  readonly tags: readonly string[];
  readonly host?: string | undefined;
}

export interface ResticSnapshot {
  readonly id: string;
  readonly timeMs: number;
  readonly host: string;
  readonly tags: readonly string[];
  readonly bytes: number;
}

export interface Repository {
  exists(): Promise<boolean>;
  create(): Promise<void>;
  /** Stores these entries of `dir`, as the top of a new snapshot. */
  backup(dir: string, entries: readonly string[], as: Series): Promise<{ id: string; addedBytes: number }>;
  /** Oldest first. */
  snapshots(series: Series): Promise<ResticSnapshot[]>;
  /** All of it, or `only` these of its top entries. Every block is checked against its hash. */
  restore(id: string, dir: string, only?: readonly string[]): Promise<void>;
  /** Removes the snapshots that `keep` does not cover, and then the data that only they had. */
  forget(series: Series, keep: Readonly<Record<string, number | undefined>>): Promise<void>;
}

/** Both fail with RESTIC_MISSING unless restic is there and new enough. */
export interface Restic {
  version(): Promise<string>;
  open(access: Access, session: Session): Promise<Repository>;
}

const LEAST_MINOR = 17;
const EXIT = { someUnread: 3, noRepository: 10 };
/** restic itself tries a server that does not answer for a quarter of an hour. */
const ANSWER_MS = 60_000;
const LIST_MS = 600_000;
const MAX_REASON_CHARS = 600;
/** ssh finds the host's own keys by these, and restic its certificate authorities. */
const INHERITED = ["PATH", "HOME", "SSH_AUTH_SOCK", "SSL_CERT_FILE", "SSL_CERT_DIR"];

const REMEDIES: readonly (readonly [RegExp, string])[] = [
  [/wrong password/, "Give it the password that the repository was made with."],
  [/repository does not exist|is there a repository/i, "Check `repository`. The first backup makes it."],
  [/already locked/, "Wait for the other restic, or end its lock with `restic unlock`."],
  [
    /ciphertext verification|invalid data returned|not found in repository|is truncated|could not be found in the index/,
    "The repository is damaged. `restic check --read-data` says how to mend it; until then new backups may share the damage.",
  ],
];

const snapshotsSchema = z.array(
  z.object({
    id: z.string().regex(/^[0-9a-f]{64}$/),
    time: z.string(),
    hostname: z.string().default(""),
    tags: z.array(z.string()).default([]),
    summary: z.object({ total_bytes_processed: z.number() }).optional(),
  }),
);
const summarySchema = z.object({ snapshot_id: z.string(), data_added_packed: z.number().default(0) });

export function resticProgram(hostEnv: NodeJS.ProcessEnv = process.env): Restic {
  const inherited = Object.fromEntries(INHERITED.flatMap((name) => (hostEnv[name] ? [[name, hostEnv[name]]] : [])));
  async function version(): Promise<string> {
    const { stdout } = await runProcess({ argv: ["restic", "version"], env: inherited, timeoutMs: ANSWER_MS });
    const [found, major, minor] = /(?<=^restic )(\d+)\.(\d+)\S*/.exec(stdout) ?? [];
    if (found && (Number(major) > 0 || Number(minor) >= LEAST_MINOR)) return found;
    throw new Failure("RESTIC_MISSING", found ? `restic ${found} is too old.` : "restic is not installed.", {
      remedy: `Install restic 0.${LEAST_MINOR} or later. Debian 13 and Ubuntu 25.04 have it; elsewhere put its release in /usr/local/bin.`,
    });
  }
  return {
    version,
    async open(access, session) {
      await version();
      return repositoryOf(await commandFor(access, session, inherited), session);
    },
  };
}

interface Command {
  readonly argv: readonly string[];
  readonly env: Readonly<Record<string, string>>;
}

async function commandFor(access: Access, { workDir, cacheDir }: Session, inherited: Command["env"]): Promise<Command> {
  const { SSH_PRIVATE_KEY: key, SSH_KNOWN_HOSTS: hosts, CA_CERTIFICATE: ca, ...given } = access.env;
  const fileOf = async (name: string, text: string): Promise<string> => {
    await systemDisk.write(join(workDir, name), asKeyFile(text));
    return join(workDir, name);
  };
  await systemDisk.makeFolder(workDir);
  const argv = ["restic", "--quiet", "--retry-lock=30m", cacheDir ? `--cache-dir=${cacheDir}` : "--no-cache"];
  const env: Record<string, string> = { ...inherited, ...given, TMPDIR: workDir };
  if (ca) env.RESTIC_CACERT = await fileOf("ca.pem", ca);
  if (backendOf(access.repository) === "sftp") {
    const ssh = ["-oBatchMode=yes", "-oServerAliveInterval=60"];
    if (key) ssh.push("-oIdentitiesOnly=yes", `'-i${await fileOf("key", key)}'`);
    if (hosts) ssh.push(`'-oUserKnownHostsFile="${await fileOf("known_hosts", hosts)}"'`);
    // restic reads an option as a line of CSV, and then splits it as a shell would.
    argv.push(`--option="sftp.args=${ssh.join(" ").replaceAll('"', '""')}"`);
  }
  return { argv, env: { ...env, RESTIC_REPOSITORY: access.repository, RESTIC_PASSWORD: access.password.reveal() } };
}

function repositoryOf({ argv, env }: Command, { signal, lock }: Session): Repository {
  const run = (args: readonly string[], timeoutMs = Number.POSITIVE_INFINITY, cwd?: string): Promise<ProcessResult> =>
    runProcess({ argv: [...argv, ...args], env, timeoutMs, cwd, signal, lock });
  const selecting = ({ tags, host }: Series): string[] => [`--tag=${tags.join()}`, ...(host ? [`--host=${host}`] : [])];
  const look = (): Promise<ProcessResult> => run(["cat", "config", "--no-lock"], ANSWER_MS);
  return {
    async exists() {
      const result = await look();
      const isAbsent = result.exitCode === EXIT.noRepository || /bucket does not exist/.test(result.stderr);
      return !isAbsent && outputOf(result, "open the repository") !== undefined;
    },
    async create() {
      const result = await run(["init"], LIST_MS);
      // Another node may have made it just now.
      if (!result.ok && !(await look()).ok) outputOf(result, "make the repository");
    },
    async backup(dir, entries, as) {
      // Only the locks of programs that have ended.
      await run(["unlock"], ANSWER_MS);
      const result = await run(["backup", "--json", "--force", ...selecting(as), "--", ...entries], undefined, dir);
      const summary = summarySchema.safeParse(jsonIn(result.stdout.trim().split("\n").at(-1))).data;
      // It stores what it could read, and that must not pass for a backup.
      if (result.exitCode === EXIT.someUnread && summary) await run(["forget", summary.snapshot_id], LIST_MS);
      outputOf(result, "store the backup");
      if (!summary) throw unreadable();
      return { id: summary.snapshot_id, addedBytes: summary.data_added_packed };
    },
    async snapshots(series) {
      const said = outputOf(
        await run(["snapshots", "--json", "--no-lock", ...selecting(series)], LIST_MS),
        "list backups",
      );
      const listed = snapshotsSchema.safeParse(jsonIn(said)).data;
      if (!listed) throw unreadable();
      return listed
        .map(({ id, time, hostname, tags, summary }) => {
          return { id, timeMs: Date.parse(time), host: hostname, tags, bytes: summary?.total_bytes_processed ?? 0 };
        })
        .sort((a, b) => a.timeMs - b.timeMs);
    },
    async restore(id, dir, only = []) {
      const args = ["restore", "--sparse", `--target=${dir}`, ...only.map((entry) => `--include=/${entry}`), "--", id];
      outputOf(await run(args), "read the backup");
    },
    async forget(series, keep) {
      const rules = Object.entries(keep).flatMap(([unit, count]) => (count ? `--keep-${unit}=${count}` : []));
      outputOf(await run(["forget", "--prune", "--group-by=", ...selecting(series), ...rules]), "remove old backups");
    },
  };
}

function jsonIn(text = ""): unknown {
  return attempt(() => JSON.parse(text));
}

function unreadable(): Failure {
  return new Failure("BACKUP_FAILED", "What restic printed cannot be read.", { remedy: "Check `restic version`." });
}

function outputOf({ ok, stdout, stderr, timedOut, killed }: ProcessResult, task: string): string {
  if (ok) return stdout;
  const lines = stderr.split("\n").flatMap((line) => {
    // With --json, restic 0.18 wraps its errors.
    const said = jsonIn(line) as { message?: string; error?: { message?: string } } | null | undefined;
    return (
      String(said?.message ?? said?.error?.message ?? line)
        .replace(/^Fatal: /, "")
        .trim() || []
    );
  });
  const told = lines.filter((line) => !/signal \w+ received|context canceled/.test(line));
  // The first line is the cause, and the last sums up what came of it.
  const words = [...new Set([told[0], told.at(-1)])].map((line) => clipped(line ?? "", MAX_REASON_CHARS)).join(" … ");
  const reason = killed ? "it was killed" : [timedOut && "it got no answer", words].filter(Boolean).join(": ");
  throw new Failure("BACKUP_FAILED", `restic could not ${task}: ${reason.replace(/\.$/, "")}.`, {
    remedy: REMEDIES.find(([pattern]) => pattern.test(stderr))?.[1],
  });
}
