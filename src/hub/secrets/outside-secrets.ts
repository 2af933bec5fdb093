import { stringify } from "lossless-json";
import { Failure } from "../../core/failure.ts";
import type { HttpReply } from "../../platform/http/http.ts";
import { kvBody } from "../../platform/vault/kv.ts";
import { mountPart, routePart, vaultReason } from "../../platform/vault/vault.ts";
import type { Hub } from "../hub.ts";
import type { NewEvent } from "../store/transaction.ts";
import type { OutsideLink } from "./outside-link.ts";
import type { SecretRef, SecretStore } from "./secret-store.ts";

export function outsideSecrets(hub: Hub, { asHub, settings }: OutsideLink): SecretStore {
  const routeOf = (kind: string, path: string): string => `${mountPart(settings.kvMount)}/${kind}/${routePart(path)}`;
  const at = (kind: string, { envId, path }: SecretRef): string => routeOf(kind, `${envId}/${path}`);
  const record = (event: NewEvent): Promise<void> => hub.write([], async (tx) => tx.event(event));

  async function beneath(envId: string, folder: string): Promise<string[]> {
    const reply = await asHub({
      method: "GET",
      route: `${routeOf("metadata", `${envId}/${folder}`.slice(0, -1))}/?list=true`,
    });
    if (reply.status === 404) return [];
    const paths: string[] = [];
    for (const name of (accepted(reply).json as { data: { keys: string[] } }).data.keys) {
      paths.push(...(name.endsWith("/") ? await beneath(envId, folder + name) : [folder + name]));
    }
    return paths;
  }

  const store: SecretStore = {
    paths: (envId) => beneath(envId, ""),
    async read(ref, version) {
      const reply = await asHub({ method: "GET", route: `${at("data", ref)}?version=${version ?? 0}` });
      const { data, metadata } = kvBody(reply.status === 404 ? reply : accepted(reply));
      if (!metadata) return undefined;
      const createdAt = Date.parse(metadata.created_time ?? "") || 0;
      return { version: Number(metadata.version), fields: data ?? undefined, createdAt };
    },
    async write(ref, version, fields, event) {
      // The other keys' numbers stay as they were written.
      const body = stringify({ data: fields, options: { cas: version - 1 } });
      const headers = { "content-type": "application/json" };
      const reply = await asHub({ method: "POST", route: at("data", ref), body, headers });
      if (reply.status === 400 && /check-and-set/.test(vaultReason(reply))) return false;
      accepted(reply);
      await record(event);
      return true;
    },
    async delete(ref, version, event) {
      const reply =
        version === "all"
          ? await asHub({ method: "DELETE", route: at("metadata", ref) })
          : await asHub({ method: "POST", route: at("delete", ref), json: { versions: [version] } });
      accepted(reply);
      await record(event);
    },
    async undelete(ref, version, event) {
      accepted(await asHub({ method: "POST", route: at("undelete", ref), json: { versions: [version] } }));
      // The vault gives the same answer for a version that was destroyed.
      if (!(await store.read(ref, version))?.fields) return false;
      await record(event);
      return true;
    },
  };
  return store;
}

function accepted(reply: HttpReply): HttpReply {
  if (reply.status < 300) return reply;
  throw new Failure("VAULT_UNAVAILABLE", `The vault answered ${vaultReason(reply)}.`, {
    remedy: "Check `--vault-kv-mount`, and run `tugd hub vault-setup`.",
  });
}
