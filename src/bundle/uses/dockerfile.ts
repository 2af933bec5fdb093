import { Arg, DockerfileParser, Env, From, type Instruction, JSONInstruction, Run } from "dockerfile-ast";
import { attempt } from "../../core/attempt.ts";
import { textsOf } from "../compose-files.ts";
import { fillIn, type KnownValues } from "../interpolation.ts";

/** A path that a build reads, maybe with wildcards. */
export interface Copied {
  readonly source: string;
  /** A stage, an image or a named context. Absent for the build's own context. */
  readonly from: string | undefined;
}

interface Stage {
  readonly name: string | undefined;
  readonly parent: string;
  /** Its parent is an earlier stage, not an image. */
  readonly follows: boolean;
  readonly values: Map<string, string | null>;
  readonly copied: Copied[];
}

/** What `COPY`, `ADD` and `RUN --mount` name, in the stages that `target` needs. */
export function copiedPaths(text: string, args: KnownValues, target?: string): Copied[] {
  return stagesFor(text, args, target).needed.flatMap(({ copied }) => copied);
}

/** The images and named contexts that those stages start from, copy from or mount. */
export function imagesRead(text: string, args: KnownValues, target?: string): string[] {
  const { needed, stageOf } = stagesFor(text, args, target);
  return needed.flatMap((stage) => [
    ...(stage.follows ? [] : [stage.parent]),
    ...stage.copied.flatMap(({ from }) => (from && !stageOf(from) ? from : [])),
  ]);
}

type FindStage = (name: string | undefined) => Stage | undefined;

function stagesFor(text: string, args: KnownValues, target?: string): { needed: Stage[]; stageOf: FindStage } {
  const global = new Map<string, string | null>();
  const stages: Stage[] = [];
  const stageOf: FindStage = (name) =>
    stages.find((stage, index) => name !== undefined && (stage.name === name.toLowerCase() || `${index}` === name));
  for (const instruction of DockerfileParser.parse(text).getInstructions()) {
    const values = stages.at(-1)?.values ?? global;
    if (instruction instanceof From) {
      const parent = fillIn(instruction.getImage() ?? "", global) ?? "";
      const name = instruction.getBuildStage()?.toLowerCase();
      const earlier = stageOf(parent);
      stages.push({ name, parent, follows: earlier !== undefined, values: new Map(earlier?.values), copied: [] });
    } else if (instruction instanceof Arg || instruction instanceof Env) {
      for (const property of instruction.getProperties()) {
        const [name, written] = [property.getName(), property.getValue()];
        const given = instruction instanceof Arg ? args.get(name) : undefined;
        const value = given !== undefined ? given : written === null ? global.get(name) : fillIn(written, values);
        if (value !== undefined) values.set(name, value);
      }
    } else {
      for (const { source, from } of readBy(instruction)) {
        const filled = fillIn(source, values);
        if (filled) stages.at(-1)?.copied.push({ source: filled, from });
      }
    }
  }
  const needed = new Set([target ? stageOf(target) : stages.at(-1)]);
  for (const stage of needed) {
    for (const name of stage ? [stage.parent, ...stage.copied.map(({ from }) => from)] : []) needed.add(stageOf(name));
  }
  return { needed: [...needed].filter((stage) => stage !== undefined), stageOf };
}

function readBy(instruction: Instruction): Copied[] {
  if (!(instruction instanceof JSONInstruction)) return [];
  const flags = instruction.getFlags();
  if (instruction instanceof Run) {
    return flags.flatMap((flag) => {
      const option = (name: string): string | undefined => flag.getOption(name)?.getValue() ?? undefined;
      const isBind = flag.getName() === "mount" && (option("type") ?? "bind") === "bind";
      return isBind ? [{ source: option("source") ?? option("src") ?? ".", from: option("from") }] : [];
    });
  }
  if (!/^(COPY|ADD)$/.test(instruction.getKeyword())) return [];
  const from = flags.find((flag) => flag.getName() === "from")?.getValue() ?? undefined;
  const list: unknown = attempt(() =>
    JSON.parse(/\[.*\]\s*$/s.exec(instruction.getArgumentsContent() ?? "")?.[0] ?? ""),
  );
  const words = list ? textsOf(list) : instruction.getArguments().map((word) => word.getValue().replace(/["']/g, ""));
  return words.slice(0, -1).flatMap((source) => (/^<<|:\/\/|^git@/.test(source) ? [] : [{ source, from }]));
}
