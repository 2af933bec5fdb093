import { tail } from "../../../core/text.ts";
import type { ContainerDetails, ExecRequest } from "../../../platform/engine/engine.ts";
import { makerOf } from "../health/own-containers.ts";
import type { ComposeService } from "../prepare/render/compose-model.ts";
import { readModel } from "../prepare/stage/model-file.ts";
import type { LockedStack, Stack } from "../stack.ts";

/** Compose would wait for ever, and a container that is to be repaired may well hang its hook. */
const HOOK_TIMEOUT_MS = 120_000;
const SHOWN_BYTES = 1000;

/** Stops a container as `compose stop` would: its `pre_stop` hooks first, then within its grace period. A spare has those of `service`. */
export async function stopContainer(stack: Stack, id: string, service?: string): Promise<void> {
  const { node, log } = stack;
  const container = await node.engine.inspect(id);
  for (const hook of container?.state === "running"
    ? await preStopHooks(stack, { ...container, service: service ?? container.service })
    : []) {
    const { exitCode, output } = await node.engine.exec(id, requestOf(hook));
    if (exitCode === 0) continue;
    const how = exitCode === null ? "did not finish" : `exited with code ${exitCode}`;
    const said = tail(node.redactor.redactOutput(output.trim()), SHOWN_BYTES);
    log.warn(`A pre_stop hook of ${container?.name} ${how}; it is stopped all the same. ${said}`.trim());
    break;
  }
  await node.engine.control(id, "stop");
}

/** Stops a container, and removes it. Its volumes stay. */
export async function stopAndRemove(stack: LockedStack, id: string): Promise<void> {
  await stopContainer(stack, id);
  await stack.node.engine.removeContainer(id);
}

/** From the release that made the container. If that is gone, the current one has left the service unchanged. */
async function preStopHooks(stack: Stack, container: ContainerDetails): Promise<readonly ComposeService[]> {
  const { service, oneOff } = container;
  for (const id of oneOff ? [] : [makerOf(stack, container), stack.journal.current?.release]) {
    const model = id && (await readModel(stack, id).catch(() => undefined));
    if (model) return model.services[service]?.pre_stop ?? [];
  }
  return [];
}

function requestOf({ command, user, privileged, working_dir, environment = {} }: ComposeService): ExecRequest {
  return {
    command: Array.isArray(command) ? command.map(String) : [],
    user,
    privileged: privileged === true,
    workingDir: typeof working_dir === "string" ? working_dir : undefined,
    environment: Object.entries(environment).flatMap(([name, value]) => (value === null ? [] : `${name}=${value}`)),
    timeoutMs: HOOK_TIMEOUT_MS,
  };
}
