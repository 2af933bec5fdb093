// Signing in through the hub's provider. The code that ends it goes from the browser to the person's own machine, or
// through their own hands. Nothing here polls, because whoever polls can send their link to someone else.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { createInterface } from "node:readline";
import { sha256 } from "../../core/canonical-json.ts";
import { Failure, toFailure } from "../../core/failure.ts";
import { printable } from "../../core/text.ts";
import type { OperatorClient } from "../../platform/hub/operator.ts";
import { signInApi } from "../../protocol/routes/sign-in.ts";
import { SIGN_IN_CODE_PREFIX, SIGN_IN_MS } from "../../protocol/sign-in.ts";
import { redactor } from "../command.ts";

const CODE = new RegExp(`${SIGN_IN_CODE_PREFIX}[\\w.-]+`);

/** Over SSH, a browser that starts here is not the one that the person is looking at. */
export function hasBrowser(env = process.env): boolean {
  if (env.SSH_CONNECTION || env.SSH_TTY) return false;
  return process.platform === "darwin" || Boolean(env.BROWSER || env.DISPLAY || env.WAYLAND_DISPLAY);
}

/** Gives the session's token; or what was pasted, if that is no code, for it may be a token. */
export async function signIn(hub: OperatorClient, label: string, opensBrowser: boolean): Promise<string> {
  const server = opensBrowser ? createServer() : undefined;
  if (server) await once(server.listen(0, "127.0.0.1"), "listening");
  const port = (server?.address() as AddressInfo | undefined)?.port;
  const over = new AbortController();
  try {
    const { url, secret } = await hub.call(signInApi.begin, { body: { client: "cli", port } });
    redactor.add(secret);
    const finish = async (code: string): Promise<string> =>
      (await hub.call(signInApi.finish, { body: { code, secret } })).token;
    const invitation = server
      ? `Sign in with ${label} in your browser. If none opens, open this on this machine:\n\n  ${url}\n\nWaiting. Or paste a token, which is not shown, and press Enter.`
      : `To sign in with ${label}, open this in a browser on any machine:\n\n  ${url}\n\nThen paste the code that it shows, or a token, and press Enter. It is not shown.`;
    return await new Promise<string>((resolve, reject) => {
      const timer = setTimeout(() => reject(tookTooLong()), SIGN_IN_MS);
      over.signal.addEventListener("abort", () => clearTimeout(timer));
      server?.on("request", (request, response) => {
        const code = request.url?.startsWith(`/${sha256(secret)}?`) && CODE.exec(request.url)?.[0];
        if (!code) return void response.writeHead(404).end();
        const answer = (text: string, then: () => void): void => {
          response.once("close", then);
          if (response.destroyed) then();
          response
            .writeHead(200, { "content-type": "text/plain; charset=utf-8", connection: "close" })
            .end(`${text}\n`);
        };
        finish(code).then(
          (token) => answer("tugd is signed in. You can close this tab.", () => resolve(token)),
          (error) => answer(`tugd is not signed in. ${toFailure(error).detail}`, () => reject(error)),
        );
      });
      firstLine(over.signal).then((line) => {
        const code = CODE.exec(line ?? "")?.[0];
        if (line) (code ? finish(code) : Promise.resolve(line)).then(resolve, reject);
        // With no terminal, the end of the input is nobody's choice.
        else if (process.stdin.isTTY || !server) reject(new Failure("CANCELLED", "You are not signed in."));
      }, reject);
      process.stderr.write(`${printable(invitation)}\n`);
      if (server) openBrowser(url);
    });
  } finally {
    over.abort();
    server?.close().closeAllConnections();
  }
}

function tookTooLong(): Failure {
  return new Failure("WAIT_TIMEOUT", "The sign-in was not finished in time.", { remedy: "Run `tugd login` again." });
}

async function firstLine(signal: AbortSignal): Promise<string | undefined> {
  if (process.stdin.readableEnded) return undefined;
  // With no output, a terminal echoes nothing.
  const lines = createInterface({ input: process.stdin, terminal: process.stdin.isTTY, signal });
  try {
    for await (const line of lines) if (line.trim() !== "") return line;
    return undefined;
  } finally {
    lines.close();
    // A pipe that stays open would keep the process alive.
    if (!process.stdin.isTTY) process.stdin.destroy();
  }
}

/** The address is on the screen too, so a browser that does not start is no failure. */
function openBrowser(url: string): void {
  const program = process.env.BROWSER || (process.platform === "darwin" ? "open" : "xdg-open");
  spawn(program, [url], { stdio: "ignore", detached: true })
    .on("error", () => undefined)
    .unref();
}
