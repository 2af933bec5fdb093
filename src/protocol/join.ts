import { z } from "zod";
import { attempt } from "../core/attempt.ts";
import { sha256 } from "../core/canonical-json.ts";
import { decodeText } from "../core/decode.ts";
import { Failure } from "../core/failure.ts";
import { PUBLIC_KEY } from "../core/names.ts";
import { idSchema } from "./checkin.ts";

const url = z.url({ protocol: /^https?$/ });
export const upgradeKeysSchema = z
  .array(z.string().regex(PUBLIC_KEY, "give the public key that `tugd keygen` prints, like ed25519:AbC…"))
  .max(10);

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
  /** They come from the operator. The hub passes them on, and keeps none. */
  upgrade_keys: upgradeKeysSchema.optional(),
});
export type Join = z.infer<typeof joinSchema>;
/** A host that came by an invite gets no grant with these. */
export type JoinSettings = Omit<Join, "grant"> & { readonly grant?: string };

/** A kind of word that people paste. */
export interface Pasted<T> {
  readonly prefix: string;
  readonly name: string;
  readonly schema: z.ZodType<T>;
  readonly remedy: string;
}

const JOIN: Pasted<Join> = {
  prefix: "tugd",
  name: "join string",
  schema: joinSchema,
  remedy: "Paste the whole of what `tugd node add` printed, or run it again for a new one.",
};
const VERSION = 1;
const MAX_BYTES = 256 * 1024;

export function encodeJoin(join: Join): string {
  return encodePasted(JOIN, join);
}

export function decodeJoin(input: Uint8Array | string): Join {
  return decodePasted(JOIN, input);
}

/** `tugd1.<base64url of JSON>.<checksum>`: one word that no shell, YAML file or chat window alters. */
export function encodePasted<T>({ prefix }: Pasted<T>, value: T): string {
  const payload = Buffer.from(JSON.stringify(value)).toString("base64url");
  return `${prefix}${VERSION}.${payload}.${checksum(payload)}`;
}

/** Reads one as it was pasted: wrapped, quoted or padded. No error quotes it, for it holds a credential. */
export function decodePasted<T>(
  { prefix, name, schema, remedy: getAnother }: Pasted<T>,
  input: Uint8Array | string,
): T {
  const invalid = (fact: string, remedy = getAnother): Failure => new Failure("INPUT_INVALID", fact, { remedy });
  if (input.length > MAX_BYTES) throw invalid(`The input is too long to be a ${name}.`);
  const text = decodeText(input).replace(/\s+/g, "");
  if (text === "") throw invalid(`No ${name} was given.`);
  const [, version, payload = "", sum] =
    new RegExp(`${prefix}(\\d{1,3})\\.([\\w-]*)(?:\\.([0-9a-f]{8}))?`).exec(text) ?? [];
  if (version === undefined) throw invalid(`The input is not a ${name}, which starts with \`${prefix}1.\`.`);
  if (Number(version) > VERSION) throw invalid(`The ${name} is from a newer tugd.`, "Upgrade tugd on this host.");
  if (sum !== checksum(payload)) throw invalid(`The ${name} is cut short or altered: its checksum does not match.`);
  const parsed = schema.safeParse(parsePayload(payload));
  if (parsed.success) return parsed.data;
  throw invalid(`The ${name} has no usable \`${parsed.error.issues[0]?.path.join(".") || "content"}\`.`);
}

function parsePayload(payload: string): unknown {
  return attempt(() => JSON.parse(Buffer.from(payload, "base64url").toString()));
}

function checksum(payload: string): string {
  return sha256(payload).slice(0, 8);
}
