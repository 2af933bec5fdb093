import { isUtf8 } from "node:buffer";
import { legacyHookDecode } from "@exodus/bytes/encoding-lite.js";

/** The WHATWG "decode": UTF-8, unless a BOM says otherwise. */
export function decodeBytes(input: Uint8Array | string): string {
  return legacyHookDecode(Buffer.from(input), "utf-8");
}

/** The text of a file that a person saved, with any line ending. */
export function decodeText(input: Uint8Array | string): string {
  return decodeBytes(input).replace(/\r\n?/g, "\n");
}

/** Whether decoding reads every byte: it adds no U+FFFD to those that were typed. */
export function isDecodable(bytes: Uint8Array): boolean {
  return isUtf8(bytes) || !decodeBytes(bytes).includes("\uFFFD");
}

/** The token that a file or a variable holds: one word that can go in a header. `undefined` for anything else. */
export function tokenIn(content: Uint8Array | string | undefined): string | undefined {
  const word = decodeText(content ?? "").trim();
  return /^[!-~]+$/.test(word) ? word : undefined;
}

/** A key or a certificate as a file. ssh refuses one whose last line has no end, or whose lines end as on Windows. */
export function asKeyFile(text: string): string {
  return `${text.replaceAll("\r", "").trim()}\n`;
}
