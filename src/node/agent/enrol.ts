import { dirname, join as joinPath } from "node:path";
import { z } from "zod";
import { sha256 } from "../../core/canonical-json.ts";
import { type NodePaths, parseConfig } from "../../platform/config.ts";
import type { AgentConfig } from "../../platform/config-schema.ts";
import type { Disk } from "../../platform/disk.ts";
import { checkedUrl } from "../../platform/http/http.ts";
import { hubServer } from "../../platform/hub/replies.ts";
import type { Log } from "../../platform/log.ts";
import { readStored, writeStored } from "../../platform/stored-file.ts";
import { parseYamlFile } from "../../platform/yaml-file.ts";
import type { JoinSettings } from "../../protocol/join.ts";
import { storeGrant } from "../credentials/files.ts";
import { ensureHostId } from "../stack/state/host-id.ts";
import { configWithJoin } from "./enrol-config.ts";

const MAX_REMEMBERED_GRANTS = 20;
export const ENROLMENT = { version: 1, schema: z.object({ grant_hashes: z.array(z.string()) }) };
const identity = z.looseObject({
  node_id: z.string().optional(),
  env_id: z.string().optional(),
  upgrade_keys: z.array(z.string()).catch([]),
});

export interface Enrolment {
  readonly config: AgentConfig;
  /** This grant was given before, and the node keeps the token that it got for it. */
  readonly repeated: boolean;
}

/** Writes the config and the grant, and contacts nobody: the next tick logs in. Safe to repeat. */
export async function enrol(disk: Disk, paths: NodePaths, join: JoinSettings, log: Log): Promise<Enrolment> {
  const { configFile, stateDir } = paths;
  const files = {
    hubCa: joinPath(dirname(configFile), "hub-ca.pem"),
    vaultCa: joinPath(dirname(configFile), "vault-ca.pem"),
    placementToken: joinPath(stateDir, "placement.token"),
  };
  const existing = await disk.read(configFile);
  const before = existing && parseYamlFile(existing, { name: configFile, code: "CONFIG_INVALID", schema: identity });
  const text = configWithJoin(existing, join, files);
  const config = parseConfig(text, configFile);
  checkedUrl(join.hub.url, hubServer(config, undefined));
  if (before?.node_id && (before.node_id !== join.node_id || before.env_id !== join.env_id)) {
    log.warn(
      `This host was the node ${before.node_id} of ${before.env_id ?? "no environment"}. Its stacks stay on it.`,
    );
  }
  const dropped = before?.upgrade_keys.filter((key) => !config.upgrade_keys.includes(key)) ?? [];
  if (dropped.length > 0) log.warn(`These keys may no longer sign this host's upgrades: ${dropped.join(", ")}.`);

  await disk.makeFolder(stateDir);
  await disk.makeFolder(dirname(configFile), 0o755);
  if (join.hub.ca) await disk.write(files.hubCa, join.hub.ca, 0o644);
  if (join.vault.ca) await disk.write(files.vaultCa, join.vault.ca, 0o644);
  if (join.placement) {
    await ensureHostId(disk, stateDir);
    await disk.write(files.placementToken, `${join.placement.token}\n`);
  }
  // Configuration management often makes the config a link, which must stay one.
  const target = (await disk.realPath(configFile)) ?? configFile;
  await disk.write(target, text, (await disk.stat(target))?.mode);
  return { config, repeated: join.grant !== undefined && !(await storeIfNew(disk, stateDir, join.grant)) };
}

/** A spent grant must not take the place of the token that it was spent on. */
async function storeIfNew(disk: Disk, stateDir: string, grant: string): Promise<boolean> {
  const path = joinPath(stateDir, "enrolment.json");
  const stored = await readStored(disk, path, ENROLMENT);
  const seen = stored?.grant_hashes ?? [];
  const hash = sha256(grant);
  if (seen.includes(hash) && (await disk.stat(joinPath(stateDir, "token")))) return false;
  await storeGrant(disk, stateDir, grant);
  const hashes = [...seen.filter((other) => other !== hash), hash].slice(-MAX_REMEMBERED_GRANTS);
  await writeStored(disk, path, ENROLMENT, { grant_hashes: hashes });
  return true;
}
