import type { Secret } from "./secret.ts";
import { escapeDotenv, unicodeEscape } from "./text.ts";

const MASK = "[redacted]";
/** Shorter values are masked only as whole words: "1" inside every number would make a log useless. */
const MIN_SUBSTRING = 4;
const MIN_BASE64 = 6;
const MIN_PIECE = 6;
const LONG_PIECE = 16;
/** How much of a value's start is masked where the rest is cut off: anywhere, at a line's end, at the output's end. */
const MIN_START = { anywhere: 12, line: 8, output: MIN_SUBSTRING };
/** JWTs, Vault tokens and join strings that were never registered, such as one echoed by a server. */
const CREDENTIAL = /\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*|\bhv[sbr]\.[\w-]{20,}|\btugd1\.[\w-]{20,}/g;
/** Bounds a long-lived daemon; the values that were used longest ago go first. */
const MAX_VALUES = 4096;

/** Masks known secrets in free text, in every spelling that they take on their way into a log. */
export class Redactor {
  readonly #spellings = new Map<string, string[]>();

  add(...secrets: (Secret | string)[]): void {
    for (const secret of secrets) {
      const value = typeof secret === "string" ? secret : secret.reveal();
      if (value.trim() === "") continue;
      const known = this.#spellings.get(value) ?? spellingsOf(value);
      this.#spellings.delete(value);
      this.#spellings.set(value, known);
    }
    for (const oldest of this.#spellings.keys()) {
      if (this.#spellings.size <= MAX_VALUES) break;
      this.#spellings.delete(oldest);
    }
  }

  clear(): void {
    this.#spellings.clear();
  }

  redact(text: string): string {
    return this.#masked(text, [markAll]);
  }

  /** For what a program or a container wrote, which may have ended in the middle of a value. */
  redactOutput(text: string): string {
    return this.#masked(text, [markAll, markCutOff]);
  }

  #masked(text: string, markers: readonly (typeof markAll)[]): string {
    // Marking first and replacing once keeps overlapping secrets from exposing each other's ends.
    const hidden = new Uint8Array(text.length);
    for (const spellings of this.#spellings.values()) {
      for (const spelling of spellings) for (const mark of markers) mark(text, spelling, hidden);
    }
    for (const match of text.matchAll(CREDENTIAL)) hidden.fill(1, match.index, match.index + match[0].length);
    if (!hidden.includes(1)) return text;
    let result = "";
    for (let at = 0; at < text.length; at++) {
      if (!hidden[at]) result += text[at];
      else if (!hidden[at - 1]) result += MASK;
    }
    return result;
  }
}

/** The whole spelling, or so much of its start that the rest could be guessed. */
function markAll(text: string, spelling: string, hidden: Uint8Array): void {
  for (const [at, end] of startsOf(spelling, Math.max(MIN_START.anywhere, Math.ceil(spelling.length / 2)), text)) {
    const insideWord = /\w/.test(text[at - 1] ?? "") || /\w/.test(text[end] ?? "");
    if (spelling.length >= MIN_SUBSTRING || !insideWord) hidden.fill(1, at, end);
  }
}

function markCutOff(text: string, spelling: string, hidden: Uint8Array): void {
  if (spelling.length <= MIN_START.output) return;
  for (const [at, end] of startsOf(spelling, MIN_START.output, text)) {
    const endsLine = end - at >= MIN_START.line && /[\r\n]/.test(text[end] ?? "");
    // Half a character is decoded as U+FFFD.
    if (endsLine || /^\uFFFD?\s*$/.test(text.slice(end))) hidden.fill(1, at, end);
  }
}

/** Each stretch of `text` that is the start of `spelling`: `least` characters of it or more, or all. */
function startsOf(spelling: string, least: number, text: string): [at: number, end: number][] {
  const head = spelling.slice(0, least);
  const found: [number, number][] = [];
  for (let at = text.indexOf(head); at >= 0; at = text.indexOf(head, at + 1)) {
    let length = head.length;
    while (length < spelling.length && text[at + length] === spelling[length]) length++;
    found.push([at, at + length]);
  }
  return found;
}

function spellingsOf(value: string): string[] {
  const lines = value.split(/[\r\n]+/).map((line) => line.trim());
  const parts = new Set([value, value.trim(), ...lines.filter((line) => line.length >= MIN_SUBSTRING)]);
  const forms = [...parts].flatMap((part) => [part, ...escapedForms(part), ...base64Forms(part)]);
  return [...new Set([...forms, ...piecesOf(value)])];
}

/** Compose, the engine and programs split a value into words, `user:group` or a URL's parts, and then quote one. */
function piecesOf(value: string): string[] {
  // The plain words of a value, such as `postgres` in a URL, are all over a log and give nothing away.
  const isTelling = (piece: string): boolean =>
    piece.length >= LONG_PIECE || (piece.length >= MIN_PIECE && /\d/.test(piece) && /[a-z]/i.test(piece));
  return value.split(/[\s:@/,;="']+/).filter(isTelling);
}

function escapedForms(value: string): string[] {
  const json = JSON.stringify(value).slice(1, -1);
  const goJson = json.replace(/[<>&\u2028\u2029]/g, unicodeEscape);
  const asciiJson = json.replace(/[^ -~]/g, unicodeEscape);
  const url = encodeURIComponent(Buffer.from(value).toString());
  const strictUrl = url.replace(/[!'()*]/g, (char) => `%${char.charCodeAt(0).toString(16).toUpperCase()}`);
  const urls = [url, strictUrl, strictUrl.replaceAll("%2F", "/"), encodeURI(Buffer.from(value).toString())];
  return [
    json,
    goJson,
    asciiJson,
    ...[json, asciiJson].map((form) => form.replaceAll("/", "\\/")),
    JSON.stringify(json).slice(1, -1),
    ...urls.flatMap((form) => [form, form.replaceAll("%20", "+"), form.replace(/%../g, (hex) => hex.toLowerCase())]),
    new URLSearchParams({ v: value }).toString().slice(2),
    escapeDotenv(value),
    JSON.stringify(escapeDotenv(value)).slice(1, -1),
    ...[value, json, goJson].map((form) => form.replaceAll("$", () => "$$")),
  ];
}

/** The value alone, and at each of the three offsets that it can have inside a longer encoded text. */
function base64Forms(value: string): string[] {
  const bytes = Buffer.from(value);
  const embedded = [0, 1, 2].map((offset) =>
    Buffer.concat([Buffer.alloc(offset), bytes])
      .toString("base64")
      .slice(Math.ceil((offset * 4) / 3), Math.floor(((offset + bytes.length) * 4) / 3)),
  );
  const whole = bytes.toString("base64");
  // `base64` wraps its output, so the lines of a long value are spellings too.
  const wrapped = [/.{1,76}/g, /.{1,64}/g].flatMap((width) => whole.match(width) ?? []);
  const pieces = [whole.replace(/=+$/, ""), ...embedded, ...wrapped].filter((form) => form.length >= MIN_BASE64);
  return [whole, ...pieces].flatMap((form) => [form, form.replaceAll("+", "-").replaceAll("/", "_")]);
}
