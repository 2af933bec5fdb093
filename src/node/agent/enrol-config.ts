import { type Document, isMap, parse, parseDocument, Scalar } from "yaml";
import { decodeText } from "../../core/decode.ts";
import { editedYaml } from "../../platform/yaml-file.ts";
import type { JoinSettings } from "../../protocol/join.ts";

/** Where `enroll` keeps what a join string carries. */
export interface JoinFiles {
  readonly hubCa: string;
  readonly vaultCa: string;
  readonly placementToken: string;
}

/** The config with the join's settings written into it. Other keys and all comments stay. */
export function configWithJoin(existing: Uint8Array | undefined, join: JoinSettings, files: JoinFiles): string {
  const document: Document = parseDocument(decodeText(existing ?? ""), { schema: "failsafe" });
  if (!isMap(document.contents)) document.contents = document.createNode({});
  const { hub, vault, placement } = join;
  const { ca: vaultCa, cluster_addrs, ...vaultSettings } = vault;
  const drop = (...path: string[]): void => void (document.hasIn(path) && document.deleteIn(path));
  if (document.getIn(["hub", "url"]) !== hub.url)
    for (const key of ["addr", "role", "namespace", "cluster_addrs"]) drop("vault", key);
  // A CA that the operator named by hand is theirs to keep.
  if (!hub.ca && document.getIn(["hub", "ca_file"]) === files.hubCa) drop("hub", "ca_file");
  if (!vaultCa && document.getIn(["vault", "ca_file"]) === files.vaultCa) drop("vault", "ca_file");

  const { node_id, env_id, production, insecure_http } = join;
  setAll(document, [], { node_id, env_id, production, insecure_http: insecure_http || undefined });
  setAll(document, ["hub"], { url: hub.url, ca_file: hub.ca && files.hubCa });
  setAll(document, ["vault"], { ...vaultSettings, ca_file: vaultCa && files.vaultCa });
  if (cluster_addrs?.length) document.setIn(["vault", "cluster_addrs"], document.createNode(cluster_addrs));
  if (join.upgrade_keys?.length) document.set("upgrade_keys", document.createNode(join.upgrade_keys));
  // A join without placement never switches enforcement off: that is for an operator to do, knowingly.
  if (placement) {
    const { coordinator_url, listen } = placement;
    setAll(document, ["placement"], { coordinator_url, listen, token_file: files.placementToken });
  }
  return editedYaml(document, "CONFIG_INVALID", "The config");
}

function setAll(document: Document, section: string[], values: Record<string, string | boolean | undefined>): void {
  for (const [key, value] of Object.entries(values)) {
    if (value === undefined || value === "") continue;
    if (!isMap(document.getIn(section, true))) document.setIn(section, document.createNode({}));
    const scalar = new Scalar(String(value));
    if (typeof value === "string" && !readsAsText(value)) scalar.type = Scalar.QUOTE_DOUBLE;
    const old = document.getIn([...section, key], true);
    if (old instanceof Scalar) scalar.comment = old.comment;
    document.setIn([...section, key], scalar);
  }
}

/** `007` and `null` need quotes to stay text. */
function readsAsText(value: string): boolean {
  return /^[\w./][\w./:-]*$/.test(value) && parse(value) === value;
}
