// Under `trusted_keys` a hub chooses secrets and vars, and must not be able to choose code with them.
import { literalValue } from "../../../../bundle/env-template.ts";
import type { Manifest } from "../../../../bundle/manifest.ts";
import { canonicalJson } from "../../../../core/canonical-json.ts";
import { Failure } from "../../../../core/failure.ts";
import type { ComposeModel, ComposeService } from "../render/compose-model.ts";
import { hasStandIn, type Variables } from "../render/placeholders.ts";
import { listed } from "./outside.ts";

const SIGNED_KEYS = [
  ...["image", "platform", "build", "command", "entrypoint", "healthcheck"],
  ...["pre_start", "post_start", "pre_stop", "provider"],
];

/** The secrets, and the vars whose value is not the bundle's own. */
export function outsideValues(manifest: Manifest, { template, given, hidden }: Variables): Variables["hidden"] {
  const own = new Map([
    ...template.map((line) => [line.name, literalValue(line)] as const),
    ...Object.entries(manifest.values),
  ]);
  return new Map([...[...given].filter(([name, value]) => value !== own.get(name)), ...hidden]);
}

/** `asSigned` was resolved with stand-ins for every outside value, so what differs from it depends on one. */
export function refuseAltered(asSigned: ComposeModel | undefined, model: ComposeModel): void {
  const remedy = "Put the value in the bundle (`publish --var`), or pass it through `environment` or a Compose secret.";
  if (!asSigned) {
    const fact = "This node has `trusted_keys`, and Compose cannot resolve the stack without its secrets and vars";
    throw new Failure("BUNDLE_UNSIGNED", `${fact}, so tugd cannot tell what they alter.`, { remedy });
  }
  const altered = Object.keys({ ...asSigned.services, ...model.services }).flatMap((name) => {
    const [signed, actual] = [asSigned.services[name], model.services[name]];
    if (!signed || !actual) return [`services.${name}`];
    const [expected, found] = [codeOf(signed), codeOf(actual)];
    return Object.keys(expected)
      .filter((key) => hasStandIn(expected[key]) || canonicalJson(expected[key]) !== canonicalJson(found[key]))
      .map((key) => `services.${name}.${key}`);
  });
  if (altered.length === 0) return;
  const fact = `This node has \`trusted_keys\`, and a secret or var would alter what was signed: ${listed(altered)}.`;
  throw new Failure("BUNDLE_UNSIGNED", fact, { remedy });
}

function codeOf(service: ComposeService): Record<string, unknown> {
  const images = (service.volumes ?? []).filter(({ type }) => type === "image");
  return { ...Object.fromEntries(SIGNED_KEYS.map((key) => [key, service[key]])), volumes: images };
}
