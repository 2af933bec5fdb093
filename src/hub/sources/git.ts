// Runs `git` and the packer for a repository that nobody vouches for: with none of the hub's settings or variables, and
// with limits that the kernel keeps.
import { join } from "node:path";
import { asKeyFile } from "../../core/decode.ts";
import { Failure } from "../../core/failure.ts";
import { Redactor } from "../../core/redactor.ts";
import { clipped } from "../../core/text.ts";
import { systemDisk as disk } from "../../platform/disk.ts";
import { type ProcessResult, runProcess } from "../../platform/run-process.ts";
import { type Address, hostOf, type Login } from "./address.ts";

const KIB = 1024;
const MAX_MEMORY_BYTES = 1024 * KIB * KIB;
const NETWORK_VARIABLES = [
  ...["HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "https_proxy", "http_proxy", "no_proxy"],
  ...["GIT_SSL_CAINFO", "SSL_CERT_FILE", "SSL_CERT_DIR"],
];

/**
 * The hub's own umask would make every file private, and so give the bundle other modes than a clone gives it. With
 * SIGXFSZ ignored, a program says that its file is too large, and does not just die.
 */
const LIMITED = 'umask 022 && trap "" XFSZ && ulimit -c 0 && ulimit -f "$1" && ulimit -d "$2" && shift 2 && exec "$@"';

const SETTINGS = {
  "core.hooksPath": "/dev/null",
  "core.attributesFile": "/dev/null",
  "core.excludesFile": "/dev/null",
  "fetch.fsckObjects": "true",
  "fetch.recurseSubmodules": "no",
  // One pack, whose size the limit on a file's size then bounds.
  "fetch.unpackLimit": "1",
  "gc.auto": "0",
  "maintenance.auto": "false",
  "pack.threads": "1",
};

/** Git appends the action to it, and the values stay out of every command line. */
const CREDENTIAL_HELPER = `!printf 'username=%s\\npassword=%s\\n' "$TUGD_GIT_USERNAME" "$TUGD_GIT_PASSWORD"; :`;

const SSH = [
  'ssh -F /dev/null -i "$HOME/key" -o IdentitiesOnly=yes -o IdentityAgent=none -o BatchMode=yes',
  '-o UserKnownHostsFile="$HOME/known_hosts" -o GlobalKnownHostsFile=/dev/null -o HashKnownHosts=no',
  "-o CheckHostIP=no -o UpdateHostKeys=no -o ConnectTimeout=30 -o LogLevel=ERROR",
].join(" ");

/** How to reach a source's server, and be let in. */
export interface Access {
  readonly address: Address;
  readonly login?: Login | undefined;
  readonly sshKey?: string | undefined;
  /** Without it, the first key that the server shows is trusted. */
  readonly knownHosts?: string | undefined;
  readonly ca?: string | undefined;
}

export interface Limits {
  readonly bytes: number;
  /** For all that one `Workshop` runs. */
  readonly timeoutMs: number;
}

/** A private folder, and the programs that may work in it. */
export class Workshop {
  readonly #home: string;
  readonly #endsMs: number;

  constructor(
    readonly folder: string,
    readonly access: Access,
    readonly limits: Limits,
    private readonly signal: AbortSignal,
  ) {
    this.#home = join(folder, "home");
    this.#endsMs = performance.now() + limits.timeoutMs;
  }

  async open(): Promise<this> {
    const { sshKey: key, knownHosts: known_hosts, ca } = this.access;
    await disk.makeFolder(this.#home);
    for (const [name, content] of Object.entries({ key, known_hosts, ca }))
      if (content) await disk.create(join(this.#home, name), asKeyFile(content), 0o600);
    return this;
  }

  /** The server's SSH key, once it has been seen. */
  async knownHosts(): Promise<string | undefined> {
    return (await disk.read(join(this.#home, "known_hosts")))?.toString().trim() || undefined;
  }

  async publicKey(): Promise<string> {
    const { ok, stdout } = await this.run(
      this.folder,
      ["ssh-keygen", "-y", "-P", "", "-f", join(this.#home, "key")],
      {},
    );
    if (ok) return stdout.trim();
    throw new Failure("INPUT_INVALID", "The deploy key is not a private SSH key without a passphrase.", {
      remedy: "Leave it out, and the hub makes one.",
    });
  }

  async newKeyPair(comment: string): Promise<{ privateKey: string; publicKey: string }> {
    const file = join(this.#home, "new-key");
    const { ok, stderr } = await this.run(
      this.folder,
      ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", comment, "-f", file],
      {},
    );
    if (!ok) throw new Failure("SOURCE_UNAVAILABLE", `The hub could not make a deploy key: ${this.#said(stderr)}`);
    return { privateKey: String(await disk.read(file)), publicKey: String(await disk.read(`${file}.pub`)).trim() };
  }

  /** With `to`, it calls that server. Only the source's own gets its credentials. */
  async git(cwd: string, args: readonly string[], to?: Address): Promise<string> {
    const result = await this.run(cwd, ["git", ...args], { env: this.#gitEnv(to) });
    if (result.ok) return result.stdout;
    if (/file size limit|too large|out of memory|died of signal 25/i.test(result.stderr) || result.killed)
      throw this.tooLarge();
    const said = this.#said(result.stderr);
    if (!to || /fsck error/.test(said)) throw new Failure("SOURCE_INVALID", `Git refuses the commit: ${said}`);
    throw new Failure("SOURCE_UNAVAILABLE", `Git could not read from ${hostOf(to)}: ${said}`, {
      remedy: remedyFor(result.stderr),
    });
  }

  async run(
    cwd: string,
    argv: readonly string[],
    { env = {}, input }: { env?: Readonly<Record<string, string>>; input?: string },
  ): Promise<ProcessResult> {
    // `sh` counts a file's size in blocks of 512 bytes.
    const limits = [Math.ceil(this.limits.bytes / 512), MAX_MEMORY_BYTES / KIB].map(String);
    const result = await runProcess({
      argv: ["/bin/sh", "-c", LIMITED, "sh", ...limits, ...argv],
      env: { ...BARE, PATH: process.env.PATH ?? "/usr/bin:/bin", HOME: this.#home, ...env },
      timeoutMs: Math.max(1, this.#endsMs - performance.now()),
      signal: this.signal,
      cwd,
      input,
    });
    const [, absent] = /^sh: .*\b(git|ssh-keygen): not found/.exec(result.stderr) ?? [];
    if (absent)
      throw new Failure("SOURCE_UNAVAILABLE", `The hub has no \`${absent}\`.`, {
        remedy: "Install it on the hub's host.",
      });
    if (!result.timedOut) return result;
    throw new Failure(
      "SOURCE_UNAVAILABLE",
      `Reading the repository took more than ${this.limits.timeoutMs / 1000} s.`,
      {
        remedy: "If it needs that long, raise `source_s` with `tugd hub serve --limit`.",
      },
    );
  }

  tooLarge(): Failure {
    return new Failure("SOURCE_INVALID", `The commit is past the limit of ${this.limits.bytes} bytes.`, {
      remedy: "Keep large files elsewhere, or raise `source_bytes` with `tugd hub serve --limit`.",
    });
  }

  #gitEnv(to: Address | undefined): Record<string, string> {
    const { address, login, knownHosts, ca } = this.access;
    const origin = `${address.scheme}://${hostOf(address)}`;
    const isOwn = to !== undefined && to.scheme === address.scheme && hostOf(to) === hostOf(address);
    const settings = Object.entries({
      ...SETTINGS,
      // For that origin only, so that a redirect to another takes nothing along.
      ...(isOwn && login && { [`credential.${origin}.helper`]: CREDENTIAL_HELPER }),
    });
    return {
      ...Object.fromEntries(
        NETWORK_VARIABLES.flatMap((name) => (process.env[name] ? [[name, process.env[name]]] : [])),
      ),
      ...Object.fromEntries(
        settings.flatMap(([key, value], at) => [
          [`GIT_CONFIG_KEY_${at}`, key],
          [`GIT_CONFIG_VALUE_${at}`, value],
        ]),
      ),
      ...(isOwn && ca && { GIT_SSL_CAINFO: join(this.#home, "ca") }),
      GIT_CONFIG_COUNT: String(settings.length),
      GIT_ALLOW_PROTOCOL: to?.scheme ?? "none",
      GIT_CEILING_DIRECTORIES: this.folder,
      GIT_SSH_COMMAND: `${SSH} -o StrictHostKeyChecking=${knownHosts ? "yes" : "accept-new"}`,
      GIT_SSH_VARIANT: "ssh",
      ...(isOwn && login && { TUGD_GIT_USERNAME: login.username, TUGD_GIT_PASSWORD: login.password }),
    };
  }

  /** A server may say anything, also what it was sent. */
  #said(stderr: string): string {
    const redactor = new Redactor();
    const { username = "", password = "" } = this.access.login ?? {};
    redactor.add(password || username);
    const lines = redactor
      .redact(stderr)
      .replaceAll(this.folder, "")
      .split(/\p{Cc}+/u);
    const telling = lines.filter(
      (line) => /\w/.test(line) && !/^(Please make sure|and the repository|hint:|@)/.test(line),
    );
    return clipped(
      `${telling
        .join(" ")
        .replace(/\b(fatal|error): /g, "")
        .replace(/[\s.]+$/, "")}.`,
      400,
    );
  }
}

const BARE = {
  LC_ALL: "C",
  GIT_CONFIG_NOSYSTEM: "1",
  GIT_CONFIG_GLOBAL: "/dev/null",
  GIT_ATTR_NOSYSTEM: "1",
  GIT_TERMINAL_PROMPT: "0",
};

function remedyFor(stderr: string): string | undefined {
  if (/Host key verification failed/.test(stderr))
    return "The server's key is not the one that the source knows. If it was changed on purpose, add the source again.";
  if (/Permission denied/.test(stderr)) return "Give the repository the deploy key that `tugd source list` shows.";
  if (/Authentication failed|could not read (Username|Password)|error: 403/.test(stderr))
    return "Add the source again, as https://USER:TOKEN@HOST/PATH with a token that may read the repository.";
  return /certificate/.test(stderr) ? "For a private CA, add the source again with --ca FILE." : undefined;
}
