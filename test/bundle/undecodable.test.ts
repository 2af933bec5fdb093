import { join } from "node:path";
import { expect, test } from "vitest";
import { packFolder } from "../../src/bundle/pack.ts";
import { fileSecrets } from "../../src/node/credentials/local-secrets.ts";
import { renderModel } from "../../src/node/stack/prepare/render/model.ts";
import { systemDisk as disk } from "../../src/platform/disk.ts";
import { tempDir } from "../lab/index.ts";
import { COMPOSE } from "./archives.ts";

const latin1 = (text: string) => Buffer.from(text, "latin1");
const GARBLED = latin1("A=1\nCITY=Zürich\n");
const refusal = (file: string) => ({
  code: "COMPOSE_INVALID",
  message: `${file}, line 2: the value of CITY is not UTF-8.`,
});
const pack = (files) =>
  packFolder(tempDir({ "compose.yaml": COMPOSE, ...files }), { stack: "shop", outFile: join(tempDir(), "out.tgz") });

test.each([".env", ".env.template"])("a value in %s that is not UTF-8 is not packed", async (file) => {
  await expect(pack({ [file]: GARBLED })).rejects.toMatchObject(refusal(file));
});

test("nor does a node render one", async () => {
  const manifest = { compose_files: [], values: {}, vars: [], entries: [] };
  const bundle = {
    dir: tempDir({ ".env": GARBLED, "compose.yaml": COMPOSE }),
    files: [{ path: "compose.yaml" }],
    manifest,
  };
  const request = { bundle, stack: "shop", workDir: tempDir(), config: {} };
  await expect(renderModel({ disk }, request)).rejects.toMatchObject(refusal(".env"));
});

test.each([
  ["such bytes in a comment", latin1("# Zürich\nA=1 # Zürich\n")],
  ["a replacement character that is meant", Buffer.from("A=\uFFFD\n")],
  ["UTF-16", Buffer.from("\uFEFFCITY=Zürich\n", "utf16le")],
])("a .env with %s is packed", async (_, content) => {
  await expect(pack({ ".env": content })).resolves.toHaveProperty("sha");
});

test("a secrets file that is not UTF-8 is refused", async () => {
  const path = join(tempDir({ "secrets.json": latin1('{"PASSWORD": "geheimü"}') }), "secrets.json");
  await expect(fileSecrets({ disk }, path)).rejects.toMatchObject({
    code: "INPUT_INVALID",
    message: `${path} is not UTF-8.`,
  });
});
