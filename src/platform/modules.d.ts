// Types for what the build supplies, and for libraries that ship none.

declare module "*.sh?raw" {
  const text: string;
  export default text;
}

declare module "*?bundled" {
  export const entry: { readonly script: string; readonly styles: string };
  /** Each file by its name, in base64. */
  export const gzipped: Readonly<Record<string, string>>;
}

declare module "systemd-notify" {
  export default function notify(options: { ready?: boolean; status?: string }): Promise<unknown>;
}

// undici ships types for its index only.

declare module "undici/lib/dispatcher/agent.js" {
  export { Agent as default } from "undici";
}

declare module "undici/lib/dispatcher/pool.js" {
  export { Pool as default } from "undici";
}

declare module "undici/lib/dispatcher/env-http-proxy-agent.js" {
  export { EnvHttpProxyAgent as default } from "undici";
}

declare module "undici/lib/api/api-request.js" {
  import type { Dispatcher } from "undici";
  export default function request(
    this: Dispatcher,
    options: Dispatcher.RequestOptions,
  ): Promise<Dispatcher.ResponseData>;
}

declare module "undici/lib/api/api-connect.js" {
  import type { Dispatcher } from "undici";

  const connect: Dispatcher["connect"];
  export default connect;
}
