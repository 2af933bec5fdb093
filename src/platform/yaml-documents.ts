import {
  Document,
  isAlias,
  isCollection,
  isMap,
  isScalar,
  type Node,
  parseAllDocuments,
  parseDocument,
  visit,
  YAMLParseError,
} from "yaml";

// The library's parsers, with what would exhaust the stack or the CPU given as one of a document's `errors`.

type Options = Parameters<typeof parseDocument>[1];

/** Of nodes, where a map and its pair count as two. */
const MAX_DEPTH = 200;
const TOO_DEEP = "It is nested too deeply";

export function parseYaml(text: string, options: Options): Document {
  return guarded(() => [parseDocument(text, { ...options, uniqueKeys: false })])[0] as Document;
}

export function parseAllYaml(text: string, options: Options): Document[] {
  return guarded(() => parseAllDocuments(text, { ...options, uniqueKeys: false }));
}

function guarded(parse: () => Document[]): Document[] {
  try {
    return parse().map(checked);
  } catch (error) {
    if (!(error instanceof RangeError)) throw error;
    return [Object.assign(new Document(), { errors: [new YAMLParseError([0, 0], "IMPOSSIBLE", TOO_DEEP)] })];
  }
}

function checked(document: Document): Document {
  if (document.errors.length > 0) return document;
  const anchors = new Map<string, Node>();
  const fail = ({ range }: Node, code: YAMLParseError["code"], fact: string): symbol => {
    document.errors.push(new YAMLParseError([range?.[0] ?? 0, range?.[1] ?? 0], code, fact));
    return visit.BREAK;
  };
  visit(document, {
    Node(place, node, path) {
      if (place === "key" && isCollection(node)) return fail(node, "NON_STRING_KEY", "A key is a map or a list");
      if (isCollection(node) && path.length > MAX_DEPTH) return fail(node, "IMPOSSIBLE", TOO_DEEP);
      if (node.anchor) anchors.set(node.anchor, node);
      const source = isAlias(node) && anchors.get(node.source);
      if (source && path.includes(source)) return fail(node, "BAD_ALIAS", "An alias is inside its own anchor");
      if (!isMap(node)) return undefined;
      // The library's own check compares each key with every other.
      const seen = new Set<unknown>();
      const keys = node.items.map(({ key }) => key).filter(isScalar);
      const twice = keys.find(({ value }) => seen.size === seen.add(value).size);
      return twice && fail(twice, "DUPLICATE_KEY", "Map keys must be unique");
    },
  });
  return document;
}
