import type { Command } from "commander";
import { type OperatorFlags, operatorCommand } from "../operator/connect.ts";

export interface PlacementFlags extends OperatorFlags {
  readonly env: string;
}

export function placementCommand(command: Command, ...examples: string[]): Command {
  return operatorCommand(command, ...examples).option("--env <env>", "the environment whose plan it is", "default");
}
