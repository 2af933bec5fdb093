// The hub only carries signatures. Each node checks them against its own keys.
import { isSignatureOf } from "../../bundle/package-signature.ts";
import { Failure } from "../../core/failure.ts";
import { VERSION } from "../../core/version.ts";
import { MAX_SIGNATURES, type PackageSignature, type SignedPackage } from "../../protocol/upgrade.ts";
import { findPackage, listPackages } from "../install/packages.ts";
import type { Db, Tx } from "../store/transaction.ts";

const SIGN = "Run `tugd node upgrade FILE --sign KEYFILE`, with your own copy of the package.";

/** It takes the place of the same key's earlier one. */
export async function keepSignature(tx: Tx, sha256: string, signature: PackageSignature, actor: string): Promise<void> {
  const { db } = tx;
  const { public_key, back_from } = signature;
  const signed = await findPackage(db, { sha256 });
  if (!signed) throw new Failure("NOT_FOUND", "The hub has no such package.", { remedy: SIGN });
  if (!isSignatureOf(signed, signature)) throw new Failure("INPUT_INVALID", "That is no signature of this package.");
  await db
    .deleteFrom("package_signatures")
    .where((eb) =>
      eb.or([eb.and({ sha256, public_key }), eb("sha256", "not in", eb.selectFrom("packages").select("sha256"))]),
    )
    .execute();
  if ((await signaturesOf(db, sha256)).length >= MAX_SIGNATURES)
    throw new Failure("TOO_LARGE", `A package can be signed by at most ${MAX_SIGNATURES} keys.`);
  await db
    .insertInto("package_signatures")
    .values({ sha256, public_key, body: JSON.stringify(signature) })
    .execute();
  const back = back_from ? `, also to replace ${back_from}` : "";
  const detail = `Signed tugd ${signed.version} for ${signed.arch} with ${public_key}${back}.`;
  tx.event({ actor, kind: "package.signed", detail });
}

async function signaturesOf(db: Db, sha256: string): Promise<PackageSignature[]> {
  const rows = db.selectFrom("package_signatures").select("body").where("sha256", "=", sha256).orderBy("public_key");
  return (await rows.execute()).map(({ body }) => JSON.parse(body));
}

/** One for each architecture: those that are `named`, and the newest signed others of their version, or the hub's. */
export async function signedPackages(db: Db, named: readonly string[]): Promise<[SignedPackage, ...SignedPackage[]]> {
  const all: SignedPackage[] = [];
  for (const one of await listPackages(db)) all.push({ ...one, signatures: await signaturesOf(db, one.sha256) });
  const chosen = [...new Set(named)].map((sha256) => {
    const found = all.find((one) => one.sha256 === sha256);
    if (found?.signatures.length) return found;
    const what = found
      ? `The package of ${found.version} for ${found.arch} is not signed`
      : "The hub has no such package";
    throw new Failure("NOT_FOUND", `${what}.`, { remedy: SIGN });
  });
  const version = chosen[0]?.version ?? VERSION;
  if (chosen.some((one) => one.version !== version) || new Set(chosen.map(({ arch }) => arch)).size < chosen.length)
    throw new Failure("INPUT_INVALID", "The packages must be of one version, and each for another architecture.");
  for (const one of all) {
    const isWanted = one.version === version && !chosen.some(({ arch }) => arch === one.arch);
    if (isWanted && one.signatures.length > 0) chosen.push(one);
  }
  const [first, ...others] = chosen;
  if (first) return [first, ...others];
  throw new Failure("NOT_FOUND", `The hub has no signed package of its version, ${version}.`, { remedy: SIGN });
}
