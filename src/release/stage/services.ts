import { parseDurationMs } from "../../core/duration.ts";
import type { ServiceRecord } from "../../state/release-record.ts";
import { type ComposeModel, type ComposeService, joinedNamespaces, replicasOf } from "../render/compose-model.ts";

const DEFAULT_STOP_GRACE_MS = 10_000;

export interface ServiceImage {
  readonly reference: string;
  readonly id: string;
  readonly user: string;
  readonly volumes: readonly string[];
  readonly buildHash?: string | undefined;
}

export type ServiceImages = Readonly<Record<string, ServiceImage>>;

/** What health checks and repairs need to know of each service, so that they never open the model and its secrets. */
export function describeServices(
  model: ComposeModel,
  jobs: readonly string[],
  images: ServiceImages,
): Record<string, ServiceRecord> {
  return Object.fromEntries(
    Object.entries(model.services).flatMap(([name, service]) => {
      const image = images[name];
      if (!image) return [];
      const volumes = service.volumes ?? [];
      const anonymous = [
        ...volumes.filter(({ type, source }) => type === "volume" && !source).map(({ target }) => target),
        ...image.volumes.filter((path) => !volumes.some(({ target }) => target === path)),
      ];
      const writable = volumes.some(({ type, read_only }) => !read_only && (type === "bind" || type === "volume"));
      const record: ServiceRecord = {
        replicas: replicasOf(service),
        role: jobs.includes(name) ? "job" : roleOf(name, service, model),
        restarts: ["always", "unless-stopped", "any", "on-failure"].includes(restartPolicyOf(service)),
        depends_on: Object.keys(service.depends_on ?? {}).filter((other) => other in model.services),
        joins: joinedNamespaces(service).map(([, host]) => host),
        volumes_from: (service.volumes_from ?? [])
          .map((entry) => entry.replace(/:.*/, ""))
          .filter((other) => other in model.services),
        writes_data: writable || anonymous.length > 0 || (service.volumes_from ?? []).length > 0,
        stop_grace_ms: graceMs(service),
        anonymous,
        image: { reference: image.reference, id: image.id, build_hash: image.buildHash },
      };
      return [[name, record]];
    }),
  );
}

function restartPolicyOf({ deploy, restart }: ComposeService): string {
  return deploy?.restart_policy?.condition ?? restart ?? "no";
}

function roleOf(name: string, service: ComposeService, model: ComposeModel): ServiceRecord["role"] {
  const policy = restartPolicyOf(service);
  if (policy === "always" || policy === "unless-stopped" || policy === "any") return "server";
  const awaited = Object.values(model.services).some(
    ({ depends_on }) => depends_on?.[name]?.condition === "service_completed_successfully",
  );
  return awaited ? "one-shot" : (service.ports ?? []).length > 0 ? "server" : "unknown";
}

function graceMs({ stop_grace_period }: ComposeService): number {
  try {
    return stop_grace_period ? parseDurationMs(String(stop_grace_period)) : DEFAULT_STOP_GRACE_MS;
  } catch {
    // Only microseconds and less are beyond that parser.
    return 0;
  }
}
