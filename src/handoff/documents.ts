import { LosslessNumber, parse } from "lossless-json";
import type { z } from "zod";
import { hashJson, jsonSize } from "../core/canonical-json.ts";
import { decodeText } from "../core/decode.ts";
import { Failure } from "../core/failure.ts";
import type { Disk } from "../platform/disk.ts";

export const DIGEST = /^sha256:[0-9a-f]{64}$/;
const MAX_LISTED = 20;
/** Checks and digests recurse. */
const MAX_DEPTH = 200;

/** A JSON object whose numbers are as they were written, and how errors name it. */
export interface Document {
  readonly name: string;
  readonly value: Readonly<Record<string, unknown>>;
}

export function digestOf(value: unknown): string {
  return `sha256:${hashJson(value)}`;
}

export function withReceiptDigest<const T extends object>(content: T): T & { receipt_digest: string } {
  return { ...content, receipt_digest: digestOf(content) };
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !(value instanceof LosslessNumber);
}

export function parseDocument(content: Uint8Array | string, name: string): Document {
  const text = decodeText(content);
  if (jsonSize(text).depth > MAX_DEPTH) {
    throw new Failure("INPUT_INVALID", `${name} is nested more than ${MAX_DEPTH} levels deep.`, {
      remedy: "Check that it is the right file.",
    });
  }
  let value: unknown;
  try {
    value = parse(text);
  } catch {
    // The parser's message quotes the text, and plans and states hold secrets.
  }
  if (isRecord(value)) return { name, value };
  throw new Failure("INPUT_INVALID", `${name} is not one JSON object, or it repeats a key.`, {
    remedy: "For a plan or a state, give the output of `terraform show -json` or `tofu show -json`.",
  });
}

export async function readInput(disk: Disk, path: string): Promise<Buffer> {
  const content = (await disk.stat(path))?.kind === "folder" ? undefined : await disk.read(path);
  if (content) return content;
  throw new Failure("FILE_ACCESS", `There is no file at ${path}.`, { remedy: "Check the path." });
}

export async function readDocument(disk: Disk, path: string): Promise<Document> {
  return parseDocument(await readInput(disk, path), path);
}

/** Checks a document's shape. An error names the field, never its value. */
export function shaped<T>({ name, value }: Document, schema: z.ZodType<T>, kind: string, remedy: string): T {
  const parsed = schema.safeParse(value);
  if (parsed.success) return parsed.data;
  const field = parsed.error.issues[0]?.path.join(".");
  throw new Failure("HANDOFF_REFUSED", `${name} is not ${kind}: \`${field}\` is missing or wrong.`, { remedy });
}

export function checkDigest({ name, value }: Document, field: "inventory_digest" | "receipt_digest"): void {
  if (value[field] === digestOf({ ...value, [field]: undefined })) return;
  throw new Failure("HANDOFF_REFUSED", `${name} does not match its \`${field}\`: it changed after it was written.`, {
    remedy: "Use the file as tugd wrote it.",
  });
}

/** Throws one refusal that lists every problem, if there is any. */
export function refuseIfAny(problems: readonly string[], heading: string, remedy: string): void {
  if (problems.length === 0) return;
  const more = problems.length > MAX_LISTED ? [`and ${problems.length - MAX_LISTED} more`] : [];
  const lines = [...problems.slice(0, MAX_LISTED), ...more].map((problem) => `\n  ${problem}`);
  throw new Failure("HANDOFF_REFUSED", `${heading}:${lines.join("")}`, { remedy });
}

export function repeated(items: readonly string[]): string[] {
  const seen = new Set<string>();
  return [...new Set(items.filter((item) => seen.size === seen.add(item).size))];
}

export function jsonText(value: unknown): string {
  return `${JSON.stringify(value, null, 2)}\n`;
}

/** Replaces only an earlier document of the same kind, so a mistyped name cannot overwrite a state file. */
export async function checkDestination(disk: Disk, path: string, schemaVersion: string): Promise<void> {
  const existing = await disk.stat(path);
  if (!existing) return;
  if (existing.kind === "file" && (existing.size === 0 || (await disk.read(path))?.includes(`"${schemaVersion}"`))) {
    return;
  }
  throw new Failure("HANDOFF_REFUSED", `${path} exists and is not a ${schemaVersion} file.`, {
    remedy: "Give another --destination.",
  });
}

export async function saveDocument(disk: Disk, path: string, document: { schema_version: string }): Promise<void> {
  await checkDestination(disk, path, document.schema_version);
  await disk.write(path, jsonText(document));
}
