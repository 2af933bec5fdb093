import { membersOf } from "../../node/stack/health/examine.ts";
import {
  type ComposeModel,
  type ComposeService,
  joinedNamespaces,
  mapValues,
} from "../../node/stack/prepare/render/compose-model.ts";
import { composeText } from "../../node/stack/prepare/stage/model-file.ts";
import type { Stack } from "../../node/stack/stack.ts";
import { CONFIG_TIMEOUT_MS, requireFinished } from "../../platform/compose/compose.ts";
import type { Container } from "../../platform/engine/engine.ts";

/** Compose recreates a container when the hash of its service is no longer this. */
export const HASH_LABEL = "com.docker.compose.config-hash";

/** The services whose containers Compose would leave alone under this model. */
export async function unchangedServices(
  { node, name }: Stack,
  model: ComposeModel,
  containers: readonly Container[],
): Promise<string[]> {
  const services = mapValues(model.services, (service) => withContainerIds(service, containers));
  // Checking or normalising would take the containers' ids for services.
  const config = ["config", "--no-consistency", "--no-normalize", "--hash", "*"];
  const result = await node.compose.run({
    project: name,
    args: ["--file", "-", "--env-file", "/dev/null", "--profile", "*", ...config],
    // It holds secrets, and a file would outlive an interrupted command.
    input: composeText({ ...model, services }),
    reach: "files",
    timeoutMs: CONFIG_TIMEOUT_MS,
  });
  const { stdout } = requireFinished(result, "compared the project with its containers");
  const hashes = new Map(stdout.split("\n").map((line) => line.trim().split(" ") as [string, string]));
  return Object.keys(model.services).filter((service) => {
    const members = membersOf(containers, service);
    return (
      members.length > 0 &&
      members.every(({ labels }) => hashes.has(service) && labels[HASH_LABEL] === hashes.get(service))
    );
  });
}

/** Compose hashes a service after it has put containers in place of the services that it shares something with. */
function withContainerIds(service: ComposeService, containers: readonly Container[]): ComposeService {
  const idOf = (name = ""): string => membersOf(containers, name)[0]?.id ?? name;
  const shared = joinedNamespaces(service).map(([key, host]) => [key, `container:${idOf(host)}`]);
  const volumes_from = service.volumes_from?.map((entry) => {
    const [first, second = ""] = entry.split(":");
    return first === "container" ? second : idOf(first);
  });
  return { ...service, ...Object.fromEntries(shared), volumes_from };
}
