import { join } from "node:path";
import { expect, test } from "vitest";
import { generateSigningKey } from "../../src/bundle/signature.ts";
import { upgradeKeys } from "../../src/cli/upgrade/keys.ts";
import { tempDir } from "../lab/files.ts";
import { asPeopleSaveIt } from "../platform/saved-forms.ts";

const [ours, theirs] = [generateSigningKey(), generateSigningKey()];
const fileOf = (content: string | Buffer) => join(tempDir({ keys: content }), "keys");

test.each(asPeopleSaveIt(`# The team\n${ours.publicKey}\n${theirs.publicKey} # Kim\n`))(
  "a file of public keys is read with %s",
  async (_, saved) => {
    expect(await upgradeKeys([fileOf(saved)])).toEqual([ours.publicKey, theirs.publicKey]);
  },
);

test("only the public half of a private key goes into a line, and each key once", async () => {
  expect(await upgradeKeys([fileOf(ours.keyFile), ours.publicKey])).toEqual([ours.publicKey]);
});

test.each(["", "ssh-ed25519 AAAAC3Nz", ours.publicKey.slice(0, -1)])(
  "a file that holds no key is refused (%#)",
  async (text) => {
    const file = fileOf(text);
    await expect(upgradeKeys([file])).rejects.toThrow(`${file} is neither a public key nor a file of keys.`);
  },
);
