import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Failure, messageOf } from "../../core/failure.ts";

/** What Docker's own clients take for a `tcp://` address with no port. */
const TCP_PORT = 2375;

export interface EngineEndpoint {
  readonly origin: string;
  /** Comes before every route, for an engine behind a proxy. */
  readonly basePath: string;
  readonly connect: { socketPath: string } | Partial<Record<"ca" | "cert" | "key", Buffer>>;
}

/** Reads `DOCKER_HOST` and the variables for TLS. */
export function engineEndpoint(address: string, env: NodeJS.ProcessEnv): EngineEndpoint {
  const socketPath = /^unix:\/\/(.+)$/.exec(address)?.[1];
  if (socketPath) return { origin: "http://docker", basePath: "", connect: { socketPath } };
  const [, host, port = TCP_PORT, path = ""] =
    /^(?:tcp:\/\/)?(\[[\da-f:.]+\]|[\w.-]*)(?::(\d+))?(\/.*)?$/i.exec(address) ?? [];
  if (host === undefined || address.startsWith("/")) {
    throw new Failure("DOCKER_MISSING", `tugd cannot use the engine at ${address}.`, {
      remedy: "Run tugd on the engine's own host, with a unix:// or tcp:// address in DOCKER_HOST.",
    });
  }
  return {
    origin: `${env.DOCKER_TLS_VERIFY ? "https" : "http"}://${host || "localhost"}:${port}`,
    basePath: path.replace(/\/+$/, ""),
    connect: env.DOCKER_TLS_VERIFY ? certificates(env) : {},
  };
}

function certificates(env: NodeJS.ProcessEnv): EngineEndpoint["connect"] {
  const folder = env.DOCKER_CERT_PATH || env.DOCKER_CONFIG || join(env.HOME ?? "/", ".docker");
  try {
    return Object.fromEntries(["ca", "cert", "key"].map((name) => [name, readFileSync(join(folder, `${name}.pem`))]));
  } catch (error) {
    throw new Failure("DOCKER_MISSING", `The certificates for the Docker engine cannot be read: ${messageOf(error)}.`, {
      remedy: "Put ca.pem, cert.pem and key.pem in DOCKER_CERT_PATH, or unset DOCKER_TLS_VERIFY.",
      cause: error,
    });
  }
}
