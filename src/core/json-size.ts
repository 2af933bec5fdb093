/** Measures JSON without parsing it: about how many values it has, and how deeply they nest. */
export function jsonSize(text: string): { values: number; depth: number } {
  let [values, depth, level] = [1, 0, 0];
  for (let at = 0; at < text.length; at++) {
    const char = text[at];
    if (char === '"') {
      for (at++; at < text.length && text[at] !== '"'; ) at += text[at] === "\\" ? 2 : 1;
    } else if (char === "[" || char === "{") {
      values++;
      depth = Math.max(depth, ++level);
    } else if (char === "]" || char === "}") level--;
    else if (char === ",") values++;
  }
  return { values, depth };
}
