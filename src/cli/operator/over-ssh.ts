import { spawn } from "node:child_process";
import { once } from "node:events";
import { Failure, messageOf } from "../../core/failure.ts";
import { usage } from "../usage.ts";

/** In single quotes, which every login shell reads alike. */
const AS_ROOT = `sh -c 'if [ "$(id -u)" = 0 ]; then exec sh; else exec sudo -n sh; fi'`;
const OPTIONS = ["-T", "-o", "ConnectTimeout=30", "-o", "ServerAliveInterval=30"];
const SSH_ITSELF_FAILED = 255;

export function checkDestination(destination: string): void {
  if (/^[^-\s][^\s]*$/.test(destination)) return;
  throw usage(
    `${JSON.stringify(destination)} is not a host to log in to.`,
    "Write it like root@web-1 or ssh://root@web-1:2222. Other settings belong in ~/.ssh/config.",
  );
}

/**
 * Runs a line as root there, with the user's own ssh, which may ask on their terminal. The line goes through stdin, so
 * it is in no process's arguments on either side.
 */
export async function pasteOverSsh(destination: string, line: string): Promise<void> {
  const ssh = spawn("ssh", [...OPTIONS, "--", destination, AS_ROOT], { stdio: ["pipe", 2, 2] });
  ssh.stdin?.on("error", () => undefined).end(`${line}\n`);
  const again = "The node is added, and waits: run this command again";
  const [exitCode] = await once(ssh, "close").catch((error: unknown) => {
    throw new Failure("INSTALL_FAILED", `ssh could not be started: ${messageOf(error)}.`, {
      remedy: `${again} once OpenSSH's client is installed, or without --ssh for a line to paste.`,
    });
  });
  if (exitCode === 0) return;
  const isSshs = exitCode === SSH_ITSELF_FAILED || exitCode === null;
  throw new Failure(
    "INSTALL_FAILED",
    isSshs
      ? `ssh could not log in to ${destination}, or lost it.`
      : `The install on ${destination} exited ${exitCode}.`,
    { remedy: `${again} once what is named above is put right. It needs root there, or sudo without a password.` },
  );
}
