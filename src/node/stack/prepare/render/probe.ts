// Puts questions to Compose through small files of tugd's own, so that nothing here imitates its interpolation.
import { type Mapping, mappingOf, parseComposeFile } from "../../../../bundle/compose-files.ts";
import { decodeText } from "../../../../core/decode.ts";
import { Failure } from "../../../../core/failure.ts";
import { composeInvalid, refuseUnset } from "./compose-errors.ts";
import { parseModel, parseOutput } from "./compose-model.ts";
import type { Project } from "./project.ts";

/** The env files of each `include` on the way to a Compose file, outermost first. */
export type EnvScope = readonly (readonly string[])[];

/** Line breaks to Compose's YAML parser and not to ours, so they could hide a key in what looks like a comment. */
const OLD_LINE_BREAK = /[\u0085\u2028\u2029]/;

/** The texts with their variables filled in. It costs a call only when one has a `$`. */
export async function interpolate(project: Project, scope: EnvScope, texts: readonly string[]): Promise<string[]> {
  if (!texts.some((text) => text.includes("$"))) return [...texts];
  const literal = (path: string): string => path.replaceAll("$", () => "$$");
  const environment = Object.fromEntries(texts.map((text, index) => [`t${index}`, text]));
  let file = await project.scratchFile(JSON.stringify({ services: { probe: { image: "probe", environment } } }));
  for (const envFiles of scope.toReversed().filter((files) => files.length > 0)) {
    file = await project.scratchFile(
      JSON.stringify({ include: [{ path: literal(file), env_file: envFiles.map(literal) }] }),
    );
  }
  const { ok, stdout, stderr } = await project.config([file]);
  refuseUnset(stderr, project);
  if (!ok) throw composeInvalid(stderr.replace(/services\.probe\.environment\.t\d+/g, "a value"), project);
  const filled = parseModel(stdout).services.probe?.environment ?? {};
  return texts.map((_, index) => filled[`t${index}`] ?? "");
}

/** A Compose file's documents. Where our parser is in doubt, Compose reads them as inert extension fields. */
export async function readDocuments(project: Project, name: string, content: Buffer): Promise<readonly Mapping[]> {
  const text = decodeText(content);
  const invalid = (fact: string, remedy: string): Failure =>
    new Failure("COMPOSE_INVALID", `${name}: ${fact}.`, { remedy });
  if (OLD_LINE_BREAK.test(text)) {
    throw invalid("it has a Unicode line separator", "Remove it, or write it as an escape such as \\u2028.");
  }
  const { documents, doubt } = parseComposeFile(content, name);
  if (doubt === undefined) return documents;
  const parts = text.split(/^---(?=\s|$)/m).map((part, index) => `x-${index}:\n${part.replace(/^/gm, "  ")}\n`);
  const file = await project.scratchFile(`services: {probe: {image: probe}}\n${parts.join("")}`);
  const { ok, stdout } = await project.config([file], "--no-interpolate");
  if (!ok) throw invalid(doubt, "Correct the YAML.");
  const read = mappingOf(parseOutput(stdout));
  return parts.map((_, index) => mappingOf(read[`x-${index}`]));
}
