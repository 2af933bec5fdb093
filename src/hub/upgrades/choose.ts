// Which nodes an upgrade is for. It is pure.
import { isOlder } from "../../platform/versions.ts";
import type { NodeView } from "../../protocol/fleet.ts";
import type { SignedPackage } from "../../protocol/upgrade.ts";
import { upgradeByHand } from "../../protocol/upgrade-advice.ts";

export type Choice =
  | { readonly kind: "upgrade"; readonly build: string }
  | { readonly kind: "up_to_date" }
  | { readonly kind: "left_alone"; readonly detail: string; readonly lacksPackage?: boolean };

export function choiceFor(node: NodeView, version: string, packages: readonly SignedPackage[]): Choice {
  const { agent_version: runs, host } = node;
  const leftAlone = (detail: string): Choice => ({ kind: "left_alone", detail });
  if (runs === null) return leftAlone("It has not checked in yet.");
  const own = packages.find(({ arch }) => arch === host.arch);
  const byHand = upgradeByHand(node, version);
  if (runs === version && (byHand || !own || own.build === host.build)) return { kind: "up_to_date" };
  const mayGoBack = !byHand && own?.signatures.some(({ back_from }) => back_from === runs);
  if (isOlder(version, runs) && !mayGoBack) {
    const remedy = byHand ? "" : ` To go back, sign the package with --back-from ${runs}.`;
    return leftAlone(`It runs the newer ${runs}.${remedy}`);
  }
  if (byHand) return leftAlone(byHand);
  if (own) return { kind: "upgrade", build: own.build };
  const detail = `No package of ${version} for ${host.arch} is signed. Run \`tugd node upgrade FILE --sign KEYFILE\` with one.`;
  return { kind: "left_alone", detail, lacksPackage: true };
}
