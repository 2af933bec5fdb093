import { join } from "node:path";
import { tokenIn } from "../../../core/decode.ts";
import { Secret } from "../../../core/secret.ts";
import { type Http, readCa } from "../../../platform/http/http.ts";
import { hubServer } from "../../../platform/hub/replies.ts";
import { VAULT_SETUP_AGAIN } from "../../../protocol/secrets.ts";
import { hubIssuer } from "../../credentials/issuer.ts";
import { loadNodeKey } from "../../credentials/node-key.ts";
import type { Node } from "../../stack/node.ts";
import { fail, ok, skip, type Verdict, warn } from "./finding.ts";

/** Whether the node reads the secrets of its stacks, and no others. The other checks tell of a hub or token that fails. */
export async function checkSecrets(node: Node, http: Http): Promise<Verdict> {
  const { config, disk, stateDir, redactor } = node;
  const { hub, env_id: envId = "", node_id: nodeId = "" } = config;
  const token = hub && tokenIn(await disk.read(join(stateDir, "token")));
  if (!hub || !token) return skip("This node has no token from a hub.");
  redactor.add(token);
  const server = hubServer(config, await readCa(disk, hub.ca_file));
  const issuer = hubIssuer(node, http, { url: hub.url, server, envId, nodeId });
  const access = await issuer.secretAccess(new Secret(token), await loadNodeKey(node));
  if (!access) return skip("The hub did not say which secrets this node reads.");
  if (access.whole_environment) return warn(VAULT_SETUP_AGAIN.fact, VAULT_SETUP_AGAIN.remedy);
  if (access.obstacle) return fail(access.obstacle, "Keep several values in one secret, or rename such paths.");
  return ok(`This node reads only the secrets that its stacks name (${access.paths.length}).`);
}
