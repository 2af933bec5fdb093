import { isNumber, LosslessNumber } from "lossless-json";
import { LineCounter, visit } from "yaml";
import { z } from "zod";
import { decodeText } from "../../core/decode.ts";
import { Failure } from "../../core/failure.ts";
import { parseAllYaml, parseYamlFile } from "../../platform/yaml-file.ts";
import { type Document, digestOf, isRecord, refuseIfAny, repeated, shaped } from "../documents.ts";
import { type Inventory, makeInventory } from "./inventory.ts";

const dnsName = z.string().regex(/^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$/, "expected a Kubernetes name");
const names = z.array(dnsName);

const scopeSchema = z.strictObject({
  namespace: z.string().regex(/^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/, "expected a Kubernetes namespace"),
  components: names.min(1, "name at least one component"),
  service_components: names.optional(),
  autoscaled_components: names.default([]),
  scheduled_components: names.default([]),
});

const KINDS = [
  { kind: "Deployment", list: "components", resource: "kubernetes_deployment_v1.workload" },
  { kind: "Service", list: "service_components", resource: "kubernetes_service_v1.workload" },
  {
    kind: "HorizontalPodAutoscaler",
    list: "autoscaled_components",
    resource: "kubernetes_horizontal_pod_autoscaler_v2.workload",
  },
  { kind: "CronJob", list: "scheduled_components", resource: "kubernetes_cron_job_v1.job" },
] as const;

export type Scope = { readonly namespace: string } & Record<(typeof KINDS)[number]["list"], readonly string[]>;

const manifestSchema = z.object({
  kind: z.string(),
  metadata: z.object({ name: z.string(), namespace: z.string().nullish() }),
});

export function parseScope(content: Uint8Array | string, name: string): Scope {
  const typed = parseYamlFile(content, { name, code: "HANDOFF_REFUSED", schema: scopeSchema });
  const scope = { ...typed, service_components: typed.service_components ?? typed.components };
  const isComponent = (entry: string): boolean => scope.components.includes(entry);
  refuseIfAny(
    [
      ...KINDS.flatMap(({ list }) => repeated(typed[list] ?? []).map((entry) => `${list}: ${entry} is listed twice`)),
      ...(["service_components", "autoscaled_components"] as const).flatMap((list) =>
        scope[list].filter((entry) => !isComponent(entry)).map((entry) => `${list}: ${entry} is not in components`),
      ),
      ...scope.scheduled_components.filter(isComponent).map((entry) => `scheduled_components: ${entry} is a component`),
    ],
    `${name} is not a valid scope`,
    "Services and autoscalers belong to components; scheduled components stand apart from them.",
  );
  return scope;
}

/** Every object in a file of YAML documents or JSON, with lists opened. */
export function parseManifests(content: Uint8Array | string, name: string): Document[] {
  const lineCounter = new LineCounter();
  const documents = parseAllYaml(decodeText(content), { lineCounter, prettyErrors: false, merge: true });
  return documents.flatMap((document) => {
    const at = (offset: number): string => `${name}, line ${lineCounter.linePos(offset).line}`;
    const invalid = (offset: number): Failure =>
      new Failure("INPUT_INVALID", `${at(offset)}: not a manifest in YAML or JSON.`, {
        remedy: "Give the rendered manifests, such as the output of `kubectl kustomize` or `helm template`.",
      });
    if (document.errors[0]) throw invalid(document.errors[0].pos[0]);
    visit(document, {
      Scalar(role, scalar) {
        const { value, source = "" } = scalar;
        if (role !== "key" && typeof value === "number" && isNumber(source)) scalar.value = new LosslessNumber(source);
      },
    });
    const start = document.contents?.range?.[0] ?? 0;
    try {
      return objectsIn(document.toJS()).map((value) => ({ name: at(start), value }));
    } catch {
      throw invalid(start);
    }
  });
}

function objectsIn(value: unknown): Record<string, unknown>[] {
  if (value === null) return [];
  if (Array.isArray(value)) return value.flatMap(objectsIn);
  if (!isRecord(value)) throw new TypeError("A manifest is a map.");
  return String(value.kind).endsWith("List") && Array.isArray(value.items) ? objectsIn(value.items) : [value];
}

export function kubernetesInventory(scope: Scope, manifests: readonly Document[], known?: string[]): Inventory {
  const { namespace } = scope;
  const remedy = "Render exactly the objects that the scope names, each with its namespace.";
  const rendered = manifests.map((document) => {
    const { kind, metadata } = shaped(document, manifestSchema, "a manifest", remedy);
    return { id: `${kind} ${metadata.name}`, namespace: metadata.namespace, digest: digestOf(document.value) };
  });
  const wanted = KINDS.flatMap(({ kind, list, resource }) =>
    scope[list].map((name) => ({ id: `${kind} ${name}`, name, resource })),
  );
  const digests = new Map(rendered.map(({ id, digest }) => [id, digest]));
  const inScope = new Set(wanted.map(({ id }) => id));
  refuseIfAny(
    [
      ...rendered
        .filter((object) => object.namespace !== namespace)
        .map((object) => `${object.id}: its namespace is ${object.namespace ?? "not given"}, not ${namespace}`),
      ...repeated(rendered.map(({ id }) => id)).map((id) => `${id}: rendered twice`),
      ...rendered.filter(({ id }) => !inScope.has(id)).map(({ id }) => `${id}: rendered, but not in scope`),
      ...wanted.filter(({ id }) => !digests.has(id)).map(({ id }) => `${id}: in scope, but not rendered`),
    ],
    "The scope and the manifests do not match",
    remedy,
  );
  const objects = wanted.map(({ id, name, resource }) => ({
    address: `${resource}["${name}"]`,
    import_id: `${namespace}/${name}`,
    render_digest: digests.get(id) ?? "",
  }));
  return makeInventory(namespace, objects, known);
}
