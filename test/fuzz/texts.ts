import fc from "fast-check";

/** Pieces, each alone or with how often it repeats, so that a huge text prints in a line. A `#{n}` counts the repeats. */
export type Text = readonly (string | readonly [string, number])[];

export const MIB = 2 ** 20;

export function expand(text: Text): string {
  const repeat = ([unit, times]) =>
    unit.includes("#{n}")
      ? Array.from({ length: times }, (_, n) => unit.replaceAll("#{n}", n)).join("")
      : unit.repeat(times);
  return text.map((piece) => (typeof piece === "string" ? piece : repeat(piece))).join("");
}

export const lists = (depth: number): Text => [
  ["[", depth],
  ["]", depth],
];
export const objects = (depth: number): Text => [['{"a":', depth], "0", ["}", depth]];
export const listOf = (item: string, length: number): Text => ["[", [`${item},`, length - 1], item, "]"];
export const word = (unit: string, length: number): Text => ['"', [unit, length], '"'];

export const piecesOf = (pieces: string[], maxLength: number): fc.Arbitrary<Text> =>
  fc.array(fc.constantFrom(...pieces), { maxLength, size: "max" });

const HOLE = "<hole>";
const AWKWARD = [
  ...["null", "true", "0", "-1", "1e999", '""', '"\\ud800"', "[]", "{}", "[null]", "[{}]"],
  ...['{"toString":0}', '[{"toString":0}]', '{"__proto__":1}', '{"__proto__":null}', '{"length":1e9}'],
  ...['"a\\u0000b"', "1.5", "1e300", "9007199254740991", "2147483648", '"../.."', '"constructor"', '"__proto__"'],
];

export const anyJson: fc.Arbitrary<Text> = fc.oneof(
  { weight: 10, arbitrary: fc.constantFrom(...AWKWARD).map((json) => [json]) },
  { weight: 10, arbitrary: fc.jsonValue({ maxDepth: 2 }).map((value) => [JSON.stringify(value)]) },
  { weight: 1, arbitrary: fc.tuple(fc.constantFrom(lists, objects), fc.nat(6000)).map(([nest, depth]) => nest(depth)) },
  { weight: 1, arbitrary: fc.constantFrom(..."a1 /.").map((unit) => word(unit, 5000)) },
);

export const placesIn = (value): [object, string][] =>
  value instanceof Object ? Object.keys(value).flatMap((key) => [[value, key], ...placesIn(value[key])]) : [];

/** A JSON document with the value at one of its places replaced, or without `json` left out. */
export function replacing(sample: unknown, index: number, json: Text | undefined): Text {
  const root = [JSON.parse(JSON.stringify(sample))];
  const [parent, key] = placesIn(root)[index];
  parent[key] = json && HOLE;
  const [head, tail] = (JSON.stringify(root[0]) ?? "").split(`"${HOLE}"`);
  return json ? [head, ...json, tail] : [head];
}

/** A sound JSON document with one value replaced or left out. At times it is whole, cut short, or something else. */
export function damaged(sample: unknown): fc.Arbitrary<Text> {
  const whole = JSON.stringify(sample);
  const places = placesIn([JSON.parse(whole)]);
  const edit = ([index, json]): Text => replacing(sample, index, json);
  return fc.oneof(
    { weight: 18, arbitrary: fc.tuple(fc.nat(places.length - 1), fc.option(anyJson, { nil: undefined })).map(edit) },
    { weight: 1, arbitrary: fc.nat(whole.length).map((end) => [whole.slice(0, end)]) },
    { weight: 1, arbitrary: fc.constant([whole]) },
  );
}
