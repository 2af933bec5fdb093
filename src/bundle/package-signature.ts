import { type KeyObject, sign } from "node:crypto";
import { canonicalJson } from "../core/canonical-json.ts";
import type { Package } from "../protocol/packages.ts";
import type { PackageSignature } from "../protocol/upgrade.ts";
import { isSignedBy, publicKeyOf } from "./signature.ts";

// It has no date, so nothing expires. Its purpose keeps a bundle's signature from passing for one of these.

export function signPackage(signed: Package, key: KeyObject, backFrom?: string): PackageSignature {
  const signature = sign(null, message(signed, backFrom), key).toString("base64url");
  return { public_key: publicKeyOf(key), signature, back_from: backFrom };
}

export function isSignatureOf(signed: Package, { public_key, signature, back_from }: PackageSignature): boolean {
  return isSignedBy(public_key, message(signed, back_from), signature);
}

function message({ sha256, size, version, arch, build }: Package, backFrom: string | undefined): Buffer {
  const back_from = backFrom ?? null;
  return Buffer.from(canonicalJson({ purpose: "tugd-agent", sha256, size, version, arch, build, back_from }));
}
