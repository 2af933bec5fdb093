import { type Command, Option } from "commander";
import { tokenIn } from "../../core/decode.ts";
import { Failure } from "../../core/failure.ts";
import { Secret } from "../../core/secret.ts";
import type { PlacementSettings } from "../../hub/placement/settings.ts";
import { systemDisk } from "../../platform/disk.ts";
import { stateKindSchema } from "../../protocol/placement/plan.ts";
import { parsePairs, redactor, repeatable } from "../command.ts";
import { usage } from "../usage.ts";

export interface PlacementServeFlags {
  readonly placementTokenFile?: string;
  readonly requireState?: readonly string[];
}

export function addPlacementFlags(command: Command): void {
  const options = [
    new Option("--placement-token-file <file>", "the bearer of other placement agents, in both directions"),
    new Option("--require-state <stack=state>", "a plan must give the stack this state").argParser(repeatable),
  ];
  for (const option of options) command.addOption(option.helpGroup("Placement:"));
}

export async function placementSettings(flags: PlacementServeFlags): Promise<PlacementSettings> {
  const states = Object.entries(parsePairs(flags.requireState)).map(([stack, state]) => {
    const known = stateKindSchema.safeParse(state).data;
    if (known) return [stack, known] as const;
    throw usage(`${JSON.stringify(state)} is not a state.`, "Use stateless or snapshot.");
  });
  const file = flags.placementTokenFile;
  return { requiredStates: Object.fromEntries(states), sharedToken: file ? await readSharedToken(file) : undefined };
}

async function readSharedToken(file: string): Promise<Secret> {
  const token = tokenIn(await systemDisk.read(file));
  if (!token) {
    throw new Failure("CONFIG_INVALID", `${file} is missing or holds no token.`, {
      remedy: "Put one long random word there, such as the output of `openssl rand -hex 32`.",
    });
  }
  redactor.add(token);
  return new Secret(token);
}
