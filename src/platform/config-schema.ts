import { z } from "zod";
import { ID, STACK_NAME } from "../core/names.ts";
import { DEFAULT_KINDS, kindsSchema } from "../protocol/notify.ts";
import { readAddress } from "./notify/address.ts";
import { yamlFlag, yamlNumber } from "./yaml-file.ts";

const id = z.string().regex(ID, "use letters, digits, `.`, `-` and `_`");
const stackName = z.string().regex(STACK_NAME, "use lower-case letters, digits, `-` and `_`");
const url = z.url({ protocol: /^https?$/, error: "expected an http:// or https:// URL" });
const positive = yamlNumber(z.number().positive());
const count = yamlNumber(z.number().int().positive());
const publicKey = z.string().regex(/^ed25519:[\w-]{43}$/, "expected a public key as `tugd keygen` prints it");
const hostPath = z.string().startsWith("/", "expected an absolute path");
const hostAndPort = z.string().regex(/^\S+:\d{1,5}$/, "expected HOST:PORT, such as 127.0.0.1:8776");

/** How a server is reached; the hub and the vault each have their own. */
const route = { ca_file: z.string().optional(), proxy: url.optional() };

const channel = z
  .strictObject({ url: z.string(), on: kindsSchema.default([DEFAULT_KINDS]), secret: z.string().optional() })
  .superRefine(({ url, secret = "" }, context) => {
    const address = readAddress(url);
    if (typeof address === "string") context.addIssue({ code: "custom", path: ["url"], message: address.slice(0, -1) });
    else if (address.type === "webhook" && !/^whsec_[A-Za-z\d+/]{32,86}={0,2}$/.test(secret)) {
      const message = "a webhook needs a `secret` to sign with: whsec_ and the output of `openssl rand -base64 32`";
      context.addIssue({ code: "custom", message });
    }
  });

export const agentConfigSchema = z.strictObject({
  node_id: id.optional(),
  env_id: id.optional(),
  production: yamlFlag().default(true),
  site: z.string().optional(),
  transport: z.string().optional(),
  laptop_mode: yamlFlag().default(false),
  insecure_http: yamlFlag().default(false),
  hub: z.strictObject({ url, ...route }).optional(),
  vault: z
    .strictObject({
      addr: url.optional(),
      mount: z.string().default("jwt-tenancy"),
      role: z.string().optional(),
      kv_mount: z.string().default("secret"),
      namespace: z.string().optional(),
      /** Addresses to which a standby may redirect. */
      cluster_addrs: z.array(url).default([]),
      ...route,
    })
    .prefault({}),
  placement: z
    .strictObject({ coordinator_url: url, listen: z.string().optional(), token_file: z.string(), ...route })
    .optional(),

  compose_project: stackName.optional(),
  compose_command: z.union([z.string().min(1), z.array(z.string()).min(1)]).optional(),
  volumes_on_absent: z.enum(["keep", "purge"]).default("keep"),
  /** `PATH` or `PATH:ro`; each covers what lies beneath it. */
  allowed_host_paths: z.array(hostPath).default(["/etc/localtime:ro", "/etc/timezone:ro", "/usr/share/zoneinfo:ro"]),
  privileged_stacks: z.array(stackName).optional(),
  trusted_keys: z.array(publicKey).optional(),
  /** Without it, `exec` and `run` through the hub are allowed unless there are `trusted_keys`. */
  remote_exec: yamlFlag().optional(),
  upgrade_keys: z.array(publicKey).default([]),
  upgrade: z.strictObject({ deadline_s: positive.default(180), steady_s: positive.default(15) }).prefault({}),
  disk: z
    .strictObject({ factor: yamlNumber().default(2), headroom_bytes: yamlNumber().default(512 * 1024 * 1024) })
    .prefault({}),

  keep_releases: yamlNumber(z.number().int().min(2)).default(5),
  secret_check_s: yamlNumber().default(300),
  pull_timeout_s: positive.default(1800),
  build_timeout_s: positive.default(3600),
  heal_attempts: yamlNumber(z.number().int().nonnegative()).default(5),
  interval_s: positive.default(30),
  max_parallel_stacks: count.default(4),
  metrics: z.strictObject({ listen: hostAndPort.optional(), textfile: hostPath.optional() }).prefault({}),
  notifications: z.array(channel).optional(),
});

export type AgentConfig = z.output<typeof agentConfigSchema>;

export function isHubAuthority({ hub, placement }: AgentConfig): boolean {
  return !!hub && !!placement && new URL(hub.url).origin === new URL(placement.coordinator_url).origin;
}
