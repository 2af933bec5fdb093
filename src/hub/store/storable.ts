/** Outside text for a text column: bounded, and without the NUL that PostgreSQL refuses. JSON text has none. */
export function storable(text: string, maxChars: number): string {
  const bounded = text.length > maxChars ? `${text.slice(0, maxChars - 1)}…` : text;
  return bounded.replaceAll("\0", "\uFFFD");
}
