import { z } from "zod";
import type { StoredFormat } from "../../../../platform/stored-file.ts";
import type { Stack } from "../../stack.ts";
import { releasePaths } from "../../state/paths.ts";
import { readReleaseFile, releaseDir } from "../../state/release-record.ts";
import { type ComposeModel, type ComposeService, misshapenPart } from "../render/compose-model.ts";

const withServices = z.object({ services: z.object({}) });

export const MODEL: StoredFormat<{ model: ComposeModel }> = {
  version: 1,
  schema: z.object({
    model: z.custom<ComposeModel>(
      (model) => withServices.safeParse(model).success && misshapenPart(model) === undefined,
    ),
  }),
};

export async function readModel({ node, paths }: Stack, id: string): Promise<ComposeModel> {
  return (await readReleaseFile(node.disk, releasePaths(releaseDir(paths, id)).model, MODEL)).model;
}

/** A resolved model as a Compose file. Compose interpolates whatever it reads, so each `$` in a value is doubled. */
export function composeText(model: object): string {
  return `${JSON.stringify(model, (_, value) => (typeof value === "string" ? value.replaceAll("$", () => "$$") : value), 1)}\n`;
}

export function withoutRestart(service: ComposeService): ComposeService {
  const { restart_policy, ...deploy } = service.deploy ?? {};
  return { ...service, restart: "no", ...(service.deploy && { deploy }) };
}
