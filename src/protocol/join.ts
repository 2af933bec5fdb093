import { z } from "zod";
import { attempt } from "../core/attempt.ts";
import { sha256 } from "../core/canonical-json.ts";
import { decodeText } from "../core/decode.ts";
import { Failure } from "../core/failure.ts";
import { idSchema } from "./checkin.ts";

const url = z.url({ protocol: /^https?$/ });

/** All that a new node needs. The keys are those of its config, with the content in place of each file's name. */
export const joinSchema = z.object({
  node_id: idSchema,
  env_id: idSchema,
  production: z.boolean(),
  insecure_http: z.boolean().optional(),
  hub: z.object({ url, ca: z.string().optional() }),
  /** With no `addr`, the vault is the hub's built-in store, at the hub's address and under its CA. */
  vault: z.object({
    addr: url.optional(),
    mount: z.string().optional(),
    role: z.string().optional(),
    kv_mount: z.string().optional(),
    namespace: z.string().optional(),
    cluster_addrs: z.array(url).optional(),
    ca: z.string().optional(),
  }),
  grant: z.string().min(1),
  placement: z.object({ coordinator_url: url, listen: z.string().optional(), token: z.string().min(1) }).optional(),
});
export type Join = z.infer<typeof joinSchema>;

const VERSION = 1;
const MAX_BYTES = 256 * 1024;
const GET_ANOTHER = "Paste the whole of what `tugd node add` printed, or run it again for a new one.";

/** `tugd1.<base64url of JSON>.<checksum>`: one word that no shell, YAML file or chat window alters. */
export function encodeJoin(join: Join): string {
  const payload = Buffer.from(JSON.stringify(join)).toString("base64url");
  return `tugd${VERSION}.${payload}.${checksum(payload)}`;
}

/** Reads a join string as it was pasted: wrapped, quoted or padded. No error quotes it, for it holds the grant. */
export function decodeJoin(input: Uint8Array | string): Join {
  if (input.length > MAX_BYTES) throw invalid("The input is too long to be a join string.");
  const text = decodeText(input).replace(/\s+/g, "");
  if (text === "") throw invalid("No join string was given.");
  const [, version, payload = "", sum] = /tugd(\d{1,3})\.([\w-]*)(?:\.([0-9a-f]{8}))?/.exec(text) ?? [];
  if (version === undefined) throw invalid("The input is not a join string, which starts with `tugd1.`.");
  if (Number(version) > VERSION) throw invalid("The join string is from a newer tugd.", "Upgrade tugd on this host.");
  if (sum !== checksum(payload)) throw invalid("The join string is cut short or altered: its checksum does not match.");
  const parsed = joinSchema.safeParse(parsePayload(payload));
  if (parsed.success) return parsed.data;
  throw invalid(`The join string has no usable \`${parsed.error.issues[0]?.path.join(".") || "content"}\`.`);
}

function parsePayload(payload: string): unknown {
  return attempt(() => JSON.parse(Buffer.from(payload, "base64url").toString()));
}

function checksum(payload: string): string {
  return sha256(payload).slice(0, 8);
}

function invalid(fact: string, remedy = GET_ANOTHER): Failure {
  return new Failure("INPUT_INVALID", fact, { remedy });
}
