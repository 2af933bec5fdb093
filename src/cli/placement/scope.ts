import type { Command } from "commander";
import { hubPath } from "../../platform/hub/operator.ts";
import { type OperatorFlags, operatorCommand } from "../operator/connect.ts";

export interface PlacementFlags extends OperatorFlags {
  readonly env: string;
}

export function placementCommand(command: Command, ...examples: string[]): Command {
  return operatorCommand(command, ...examples).option("--env <env>", "the environment whose plan it is", "default");
}

export function deploymentsPath({ env }: PlacementFlags, rest = ""): string {
  return hubPath`/envs/${env}/deployments` + rest;
}
