import { isScalar, LineCounter, visit } from "yaml";
import { decodeText } from "../../core/decode.ts";
import { Failure, messageOf } from "../../core/failure.ts";
import { parseYaml } from "../../platform/yaml-file.ts";

/** Reads a plan in JSON or YAML. Values keep their types, since answers are matched against them; names stay text. */
export function parsePlanFile(content: Uint8Array, name: string): Record<string, unknown> {
  const invalid = (fact: string): Failure => new Failure("PLAN_INVALID", fact, { remedy: "Correct the file." });
  const lineCounter = new LineCounter();
  const document = parseYaml(decodeText(content), {
    stringKeys: true,
    merge: true,
    lineCounter,
    prettyErrors: false,
  });
  const [syntax] = document.errors;
  if (syntax) throw invalid(`${name}, line ${lineCounter.linePos(syntax.pos[0]).line}: ${syntax.message}.`);
  visit(document, {
    Pair(_, { key, value }, path) {
      const inInstance = path.length === INSTANCE_DEPTH && isScalar(key) && key.value === "node";
      if (inInstance && isScalar(value) && value.value !== null) value.value = value.source;
    },
  });
  let plan: unknown;
  try {
    plan = document.toJS();
  } catch (error) {
    throw invalid(`${name}: ${messageOf(error)}.`);
  }
  if (typeof plan === "object" && plan !== null && !Array.isArray(plan)) return plan as Record<string, unknown>;
  throw invalid(`${name} holds no plan.`);
}

/** The document, then a map and a pair for `deployments`, the stack and `instances`, then the list and its item. */
const INSTANCE_DEPTH = 9;
