/** Makes text from users and nodes safe for a terminal: control and direction characters show as escapes. */
export function printable(text: string): string {
  return text.replace(/(?![\n\t])[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, unicodeEscape);
}

export function unicodeEscape(unit: string): string {
  return `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
}

const DOTENV_ESCAPES: Record<string, string> = { "\n": "\\n", "\r": "\\r" };

/** What goes between double quotes in a `.env` file so that Compose reads `value` back exactly. */
export function escapeDotenv(value: string): string {
  return value.replace(/[\\"$\n\r]/g, (char) => DOTENV_ESCAPES[char] ?? `\\${char}`);
}

/** The end of `text`: at most `maxBytes` of it, starting at a line where there is one. */
export function tail(text: string, maxBytes: number): string {
  const bytes = Buffer.from(text);
  if (bytes.length <= maxBytes) return text;
  const end = bytes.subarray(bytes.length - maxBytes).toString();
  const firstBreak = end.indexOf("\n");
  return firstBreak >= 0 && firstBreak < end.length - 1 ? end.slice(firstBreak + 1) : end.replace(/^\uFFFD+/, "");
}

/** Shortens text from outside at a word boundary, because the redactor would not recognise half a credential. */
export function clipped(text: string, maxLength: number): string {
  return text.length > maxLength ? text.slice(0, maxLength).replace(/(?<!\S)\S*$/, "…") : text;
}

/** The candidate that takes the fewest edits to reach from `word`. */
export function nearest(word: string, candidates: Iterable<string>): string | undefined {
  const ranked = [...candidates].map((name) => ({ name, edits: editDistance(word.toLowerCase(), name.toLowerCase()) }));
  return ranked.sort((a, b) => a.edits - b.edits)[0]?.name;
}

/** Whether `word` could be a slip for `name`, or a part of it. */
export function resembles(word: string, name: string): boolean {
  const [typed, meant] = [word.toLowerCase(), name.toLowerCase()];
  const edits = editDistance(typed, meant);
  return (
    edits <= Math.max(2, Math.max(typed.length, meant.length) / 2) || meant.includes(typed) || typed.includes(meant)
  );
}

function editDistance(from: string, to: string): number {
  let row = Array.from({ length: to.length + 1 }, (_, index) => index);
  for (let i = 0; i < from.length; i++) {
    const next = [i + 1];
    for (let j = 0; j < to.length; j++) {
      const replace = (row[j] ?? 0) + (from[i] === to[j] ? 0 : 1);
      next.push(Math.min(replace, (row[j + 1] ?? 0) + 1, (next[j] ?? 0) + 1));
    }
    row = next;
  }
  return row[to.length] ?? 0;
}

export function shortSha(sha: string): string {
  return sha.slice(0, 12);
}

/** As `docker images` shows it. */
export function shortDigest(digest: string): string {
  return shortSha(digest.replace(/^sha256:/, ""));
}

/** The first few names, and how many more there are. */
export function someOf(names: readonly string[], shown = 5): string {
  const more = names.length - shown;
  return names.slice(0, shown).join(", ") + (more > 0 ? ` and ${more} more` : "");
}

const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];

/** In its largest unit, such as `1.5 GiB`. */
export function formatBytes(bytes: number): string {
  const power = Math.min(BYTE_UNITS.length - 1, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  const amount = bytes / 1024 ** power;
  return `${power === 0 || amount >= 10 ? Math.round(amount) : amount.toFixed(1)} ${BYTE_UNITS[power]}`;
}
