import { program } from "./components.mjs";
import { freePort, start, untilReady } from "./process.mjs";
import { trackedDir } from "./track.mjs";

export type Vault = Awaited<ReturnType<typeof startVault>>;

/** A real Vault in memory, on loopback, with KV version 2 at `secret`. */
export async function startVault() {
  const { dir, remove } = trackedDir();
  const listen = `127.0.0.1:${await freePort()}`;
  const addr = `http://${listen}`;
  const token = "lab-root-token";
  const flags = ["-dev", "-dev-no-store-token", `-dev-listen-address=${listen}`, `-dev-root-token-id=${token}`];
  const server = start([program("vault"), "server", ...flags], { env: { HOME: dir, PATH: process.env.PATH } });
  await untilReady(server, "Vault", () => server.output.includes("Root Token:"));
  const unsealKey = /Unseal Key: (\S+)/.exec(server.output)?.[1];

  /** Calls `/v1/<path>` as root, and throws unless it succeeds. */
  async function request(method: string, path: string, body?: unknown) {
    const headers = { "x-vault-token": token };
    const reply = await fetch(`${addr}/v1/${path}`, { method, headers, body: JSON.stringify(body) });
    const text = await reply.text();
    if (!reply.ok) throw new Error(`Vault answered ${method} ${path} with ${reply.status}: ${text}`);
    return text ? JSON.parse(text) : undefined;
  }

  return {
    addr,
    token,
    env: { VAULT_ADDR: addr, VAULT_TOKEN: token },
    request,
    put: (path: string, data: object) => request("POST", `secret/data/${path}`, { data }),
    seal: () => request("PUT", "sys/seal"),
    unseal: () => request("PUT", "sys/unseal", { key: unsealKey }),
    async stop() {
      await server.stop("SIGKILL");
      await remove();
    },
  };
}
