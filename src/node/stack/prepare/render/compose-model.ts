import { z } from "zod";
import { attempt } from "../../../../core/attempt.ts";
import { jsonSize } from "../../../../core/canonical-json.ts";
import { Failure } from "../../../../core/failure.ts";

/** Far more than a stack needs, and far less than what exhausts the stack of calls. */
const MAX_DEPTH = 500;

/** What `compose config` resolves a project to. Only what tugd reads is named; every other key is kept. */
export interface ComposeModel extends Open {
  readonly name: string;
  readonly services: Named<ComposeService>;
  readonly volumes?: Named<ComposeResource>;
  readonly networks?: Named<ComposeResource & { readonly ipam?: { readonly driver?: string } }>;
  readonly configs?: Named<ComposeFileSource>;
  readonly secrets?: Named<ComposeFileSource>;
}

export const HOOKS = ["pre_start", "post_start", "pre_stop"] as const;

export interface ComposeService extends Open {
  readonly pre_start?: readonly ComposeService[];
  readonly post_start?: readonly ComposeService[];
  readonly pre_stop?: readonly ComposeService[];
  readonly image?: string;
  readonly platform?: string;
  readonly pull_policy?: string;
  readonly build?: ComposeBuild;
  readonly container_name?: string;
  readonly restart?: string;
  readonly scale?: number;
  readonly profiles?: readonly string[];
  readonly environment?: Named<string | null>;
  readonly labels?: Named<string>;
  readonly depends_on?: Named<Open & { readonly condition?: string; readonly required?: boolean }>;
  readonly healthcheck?: Open & { readonly test?: readonly string[]; readonly disable?: boolean };
  readonly deploy?: Open & { readonly replicas?: number; readonly restart_policy?: { readonly condition?: string } };
  readonly tmpfs?: readonly string[];
  readonly ports?: readonly Open[];
  readonly user?: string;
  readonly network_mode?: string;
  readonly networks?: Named<Open | null>;
  readonly volumes?: readonly ComposeMount[];
  readonly volumes_from?: readonly string[];
  readonly configs?: readonly ComposeGrant[];
  readonly secrets?: readonly ComposeGrant[];
  readonly security_opt?: readonly string[];
}

export interface ComposeBuild extends Open {
  readonly context: string;
  readonly dockerfile?: string;
  readonly dockerfile_inline?: string;
  readonly target?: string;
  readonly args?: Named<string>;
  readonly tags?: readonly string[];
  readonly additional_contexts?: Named<string>;
  readonly secrets?: readonly ComposeGrant[];
}

export interface ComposeMount extends Open {
  readonly type: string;
  readonly source?: string;
  readonly target: string;
  readonly read_only?: boolean;
  readonly bind?: Open & { readonly propagation?: string; readonly selinux?: string };
  readonly volume?: Open & { readonly subpath?: string };
}

/** A service's use of a config or a secret. */
export interface ComposeGrant extends Open {
  readonly source: string;
  readonly target?: string;
}

export interface ComposeResource extends Open {
  readonly name?: string;
  readonly external?: boolean;
  readonly driver?: string;
  readonly driver_opts?: Named<string>;
}

export interface ComposeFileSource extends ComposeResource {
  readonly file?: string;
  /** Inline, or the value of the variable that `environment` named: a secret can have it too. */
  readonly content?: string;
}

type Open = Readonly<Record<string, unknown>>;
export type Named<T> = Readonly<Record<string, T>>;

/** Reads Compose's output, in which every `$` is doubled so that it could be read again. */
export function parseModel(json: string): ComposeModel {
  const parsed = parseOutput(json.replaceAll("$$", "$"));
  const part = misshapenPart(parsed);
  if (part !== undefined) throw unreadable(`has something unexpected at ${part}`);
  const model = parsed as ComposeModel;
  return { ...model, services: model.services ?? {} };
}

/** No error quotes the text, which holds secret values. */
export function parseOutput(json: string): unknown {
  if (jsonSize(json).depth > MAX_DEPTH) throw unreadable("is nested too deeply");
  // "No limit" is often written as 2^63 - 1, which a JavaScript number rounds up to what Compose then rejects.
  const parsed = attempt(() =>
    JSON.parse(json, (_, value) => (typeof value === "number" ? Math.min(value, Number.MAX_SAFE_INTEGER) : value)),
  );
  if (parsed === undefined) throw unreadable("is not JSON");
  return parsed;
}

function unreadable(fact: string): Failure {
  return new Failure("COMPOSE_INVALID", `What \`compose config\` printed ${fact}.`, {
    remedy: "Run it in the stack's folder with `--format json`. A `compose_command` must print nothing of its own.",
  });
}

/** The file that a `security_opt` entry names. Compose opens it only when it creates the container. */
export function seccompProfile(option: string): string | undefined {
  return /^seccomp[:=](?!(?:unconfined|builtin)$)(.+)$/.exec(option)?.[1];
}

/** The namespaces that a service shares with another service, as pairs of the key and that service. */
export function joinedNamespaces(service: ComposeService): [key: string, host: string][] {
  return ["network_mode", "pid", "ipc"].flatMap((key): [string, string][] => {
    const host = /^service:(.+)$/.exec(String(service[key]))?.[1];
    return host ? [[key, host]] : [];
  });
}

/** The services into whose containers this one reaches, for a namespace or for volumes. */
export function hostsOf(service: ComposeService): string[] {
  const lenders = (service.volumes_from ?? []).map((entry) => entry.split(":")[0] ?? "");
  return [...joinedNamespaces(service).map(([, host]) => host), ...lenders];
}

export function replicasOf({ scale, deploy }: ComposeService): number {
  return Number(deploy?.replicas ?? scale ?? 1);
}

export function scaledTo(service: ComposeService, replicas: number): ComposeService {
  if (replicasOf(service) === replicas) return service;
  return { ...service, scale: replicas, ...(service.deploy && { deploy: { ...service.deploy, replicas } }) };
}

export function mapValues<From, To>(named: Named<From>, change: (value: From, name: string) => To): Named<To> {
  return Object.fromEntries(Object.entries(named).map(([name, value]) => [name, change(value, name)]));
}

// The parts of Compose's model that tugd takes apart. Compose leaves out what is empty, so nearly all are optional.

function asMap(value: unknown): unknown {
  return value instanceof Object && !Array.isArray(value) ? new Map(Object.entries(value)) : value;
}

/** Built on first use: most ticks read no model. */
const modelShape = z.lazy(() => {
  const some = <Shape extends z.ZodRawShape>(shape: Shape) => z.object(shape).partial();
  // `z.record` would pass over an entry named `__proto__`.
  const named = (value: z.ZodType) => z.preprocess(asMap, z.map(z.string(), value));
  const text = z.string();
  const texts = z.array(text);
  const variables = named(text.nullable());
  const grants = z.array(some({ source: text, target: text }));
  const mount = some({
    type: text,
    source: text,
    target: text,
    bind: some({ propagation: text }),
    volume: some({ subpath: text }),
  });
  const build = some({ dockerfile: text, args: variables, additional_contexts: named(text), secrets: grants });
  const hooks = z.array(z.lazy((): z.ZodType => service));
  const service = some({
    image: text,
    build: build.extend({ context: text }),
    environment: variables,
    depends_on: named(some({ condition: text })),
    scale: z.number(),
    deploy: some({ replicas: z.number() }),
    oom_score_adj: z.number(),
    network_mode: text,
    pid: text,
    ipc: text,
    volumes: z.array(mount),
    volumes_from: texts,
    security_opt: texts,
    configs: grants,
    secrets: grants,
    pre_start: hooks,
    post_start: hooks,
    pre_stop: hooks,
  });
  const resources = named(
    some({ name: text, driver: text, driver_opts: named(text), ipam: some({ driver: text }), file: text }),
  );
  const services = named(service).nullable();
  return some({ services, volumes: resources, networks: resources, configs: resources, secrets: resources });
});

/** Where a model is not as Compose prints one. Only the first keys are given: a deeper one can come from a variable. */
export function misshapenPart(model: unknown): string | undefined {
  const [issue] = modelShape.safeParse(model, { jitless: true }).error?.issues ?? [];
  return issue && (issue.path.slice(0, 3).join(".") || "its top");
}
