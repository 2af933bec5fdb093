import { spawn } from "node:child_process";
import { appendFileSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { certificate, listen } from "../platform/servers.ts";
import { program, siblingOf } from "./components.mjs";
import { type Files, tempDir, writeFiles } from "./files.ts";
import { freePort, must, start, untilReady } from "./process.mjs";

export type Repo = Awaited<ReturnType<typeof newRepo>>;
export type GitServer = Awaited<ReturnType<typeof startGitServer>>;

const BARE_ENV = { PATH: process.env.PATH, GIT_CONFIG_GLOBAL: "/dev/null", GIT_CONFIG_NOSYSTEM: "1" };
const AUTHOR = ["-c", "user.name=Dev", "-c", "user.email=dev@example.com", "-c", "protocol.file.allow=always"];

/** A work tree on the branch main. Each commit is a minute later than the last. */
export async function newRepo(dir = tempDir()) {
  let seconds = 1_700_000_000;
  async function git(...args: string[]): Promise<string> {
    seconds += 60;
    const env = { ...BARE_ENV, GIT_AUTHOR_DATE: `${seconds} +0000`, GIT_COMMITTER_DATE: `${seconds} +0000` };
    return must([program("git"), ...AUTHOR, ...args], { cwd: dir, env });
  }
  await git("init", "--quiet", "--initial-branch=main");
  return {
    dir,
    git,
    /** A file that is null is removed. Gives the commit's id. */
    async commit(subject: string, files: Record<string, Files[string] | null> = {}) {
      for (const [path, file] of Object.entries(files)) {
        if (file === null) rmSync(join(dir, path), { recursive: true });
        else writeFiles(dir, { [path]: file });
      }
      await git("add", "--all");
      await git("commit", "--quiet", "--allow-empty", "--message", subject);
      return git("rev-parse", "HEAD");
    },
  };
}

/** Git's own HTTP server behind TLS and a password, on loopback. It serves work trees, so a commit there is as good as a push. */
export async function startGitServer() {
  const root = tempDir();
  const tls = await certificate();
  const [username, password] = ["lab", "lab-git-password"];
  const requests: string[] = [];
  const server = await listen(async (request, response) => {
    const { pathname, search } = new URL(request.url, "https://git");
    if (request.headers.authorization !== `Basic ${btoa(`${username}:${password}`)}`)
      return void response.writeHead(401, { "www-authenticate": 'Basic realm="lab"' }).end();
    requests.push(`${request.method} ${pathname}`);
    if (git.hangs) return;
    const env = {
      ...{ ...BARE_ENV, GIT_PROJECT_ROOT: root, GIT_HTTP_EXPORT_ALL: "1", PATH_INFO: pathname },
      ...{
        REQUEST_METHOD: request.method,
        QUERY_STRING: search.slice(1),
        CONTENT_TYPE: request.headers["content-type"],
      },
      GIT_PROTOCOL: request.headers["git-protocol"] as string,
      HTTP_CONTENT_ENCODING: request.headers["content-encoding"],
    };
    const backend = spawn(program("git"), ["http-backend"], { env, stdio: ["pipe", "pipe", "ignore"] });
    request.pipe(backend.stdin).on("error", () => {});
    const output = await buffer(backend.stdout);
    const end = output.indexOf("\r\n\r\n");
    const { Status = "200", ...headers } = Object.fromEntries(
      `${output.subarray(0, end)}`.split("\r\n").map((line) => line.split(": ")),
    );
    response.writeHead(Number.parseInt(Status, 10), headers).end(output.subarray(end + 4));
  }, tls);

  const git = {
    root,
    password,
    ca: tls.cert,
    caFile: tls.file,
    requests,
    /** It takes requests, and answers none. */
    hangs: false,
    stop: server.stop,
    restart: server.restart,
    async addRepo(name: string) {
      const repo = await newRepo(join(writeFiles(root, { [`${name}/`]: "" }), name));
      await repo.git("config", "http.receivePack", "true");
      await repo.git("config", "receive.denyCurrentBranch", "ignore");
      return { ...repo, url: `https://${username}:${password}@127.0.0.1:${server.port}/${name}` };
    },
  };
  return git;
}

/** OpenSSH on loopback, which runs nothing but Git's own commands. */
export async function startSshServer(shell = `${program("git")} shell`) {
  const dir = tempDir({ authorized_keys: "", passwd: "root::0:0::/:/bin/sh\nsshd:x:65534:65534::/:/bin/false\n" });
  const port = await freePort();
  const config = [
    `ListenAddress 127.0.0.1:${port}`,
    `HostKey ${join(dir, "host")}`,
    `AuthorizedKeysFile ${join(dir, "authorized_keys")}`,
    `ForceCommand ${shell} -c "$SSH_ORIGINAL_COMMAND"`,
    ...["StrictModes no", "AuthenticationMethods publickey", "DisableForwarding yes", "PidFile none"],
  ];
  writeFiles(dir, { config: `${config.join("\n")}\n` });
  // It insists on a user and an empty folder of its own, which exist only in its mount namespace.
  const script = [
    `mount --bind ${join(dir, "passwd")} /etc/passwd`,
    ...["mount -t tmpfs tmpfs /run", "mount -t tmpfs tmpfs /var", "mkdir /run/sshd /var/empty", 'exec "$@"'],
  ].join(" && ");
  async function boot() {
    for (const name of ["host", "host.pub"]) rmSync(join(dir, name), { force: true });
    await must([siblingOf("ssh", "ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", join(dir, "host")]);
    const argv = [program("sshd"), "-D", "-e", "-f", join(dir, "config")];
    const sshd = start(["unshare", "--mount", "sh", "-c", script, "sh", ...argv]);
    return untilReady(sshd, "sshd", () => sshd.output.includes("Server listening"));
  }
  let server = await boot();
  return {
    port,
    urlOf: ({ dir: path }: { dir: string }) => `ssh://root@127.0.0.1:${port}${path}`,
    knownHosts: () => `[127.0.0.1]:${port} ${readFileSync(join(dir, "host.pub"))}`,
    allow: (publicKey: string) => appendFileSync(join(dir, "authorized_keys"), `${publicKey}\n`),
    async changeHostKey() {
      await server.stop();
      server = await boot();
    },
    stop: () => server.stop(),
  };
}
