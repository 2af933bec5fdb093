/** The stack that a story is about, unless its manifest names another. */
export const STACK = "shop";

export interface Project {
  services: Record<string, object>;
  /** Other top-level sections of the Compose file. */
  top?: object;
  manifest?: object;
  files?: Record<string, string>;
}

/** A service that runs `echo`, `sleep` and `exit`, with `;` between them. */
export function script(commands: string, extra = {}) {
  const command = ["sh", "-c", commands.replaceAll("$", () => "$$")];
  return { image: "registry.test/app:1", network_mode: "none", command, ...extra };
}

/** A service that stays up. `node.running()` shows its version. */
export function server(version = "1", { environment = {}, ...extra }: Record<string, unknown> = {}) {
  return script("sleep infinity", { environment: { VERSION: version, ...environment }, ...extra });
}

export function healthcheck(passes: boolean, extra = {}) {
  return { test: ["CMD", String(passes)], interval: "1s", retries: 1, ...extra };
}

export function filesOf({ services, top, manifest, files }: Project): Record<string, string> {
  return {
    "compose.yaml": JSON.stringify({ services, ...top }),
    "tugd.yaml": JSON.stringify({ stack: STACK, ...manifest }),
    ...files,
  };
}
