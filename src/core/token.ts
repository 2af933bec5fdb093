import { decodeText } from "./decode.ts";

/** The token that a file or a variable holds: one word that can go in a header. `undefined` for anything else. */
export function tokenIn(content: Uint8Array | string | undefined): string | undefined {
  const word = decodeText(content ?? "").trim();
  return /^[!-~]+$/.test(word) ? word : undefined;
}
