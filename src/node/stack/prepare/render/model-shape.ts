// The parts of Compose's model that tugd takes apart. Compose leaves out what is empty, so nearly all are optional.
import { z } from "zod";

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
