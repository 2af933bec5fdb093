import { readFileSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync } from "node:zlib";
import { beforeAll, expect, test } from "vitest";
import { commandGroups } from "../../src/cli/commands.ts";
import { parseConfig } from "../../src/platform/config.ts";
import { describeWith, must, oneOf, run, tempDir } from "../lab/index.ts";
import { buildDeb } from "../packaging/checkout.ts";
import { fileOf, standIn } from "../packaging/tarball.ts";

// lintian takes a quarter of a minute over a real runtime, so that is left to the soak.
const [runtime] = oneOf(["a stand-in", "Node"], "a stand-in");

describeWith(["lintian", "package"], `the Debian package, with ${runtime} as its runtime`, () => {
  let deb: string;
  let root: string;
  beforeAll(async () => {
    const node = runtime === "Node" ? undefined : fileOf(standIn("24.0.0", process.arch === "x64" ? 62 : 183));
    deb = await buildDeb({ node, level: 1 });
    root = tempDir();
    await must(["dpkg-deb", "--extract", deb, root]);
  });

  async function complete(line: string) {
    const script = '. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _tugd; printf "%s\\n" "${COMPREPLY[@]}"';
    const completion = join(root, "usr/share/bash-completion/completions/tugd");
    return (await must(["bash", "-c", script, completion, ...line.split(" ")])).split("\n");
  }

  test("has no lintian error or warning", async () => {
    const { stdout, exitCode } = await run(["lintian", "--allow-root", "--fail-on", "error,warning", deb], {
      env: { ...process.env, TMPDIR: tempDir() },
    });
    expect({ stdout, exitCode }).toEqual({ stdout: "", exitCode: 0 });
  });

  test("asks for no nodejs", async () => {
    expect(await must(["dpkg-deb", "--field", deb])).not.toMatch(/nodejs|@[A-Z]+@/);
  });

  test("names the licences of the bundled libraries", () => {
    const text = readFileSync(join(root, "usr/share/doc/tugd/copyright"), "utf8");
    for (const name of ["tugd", "undici", "fastify", "@photostructure/sqlite"]) expect(text).toContain(`== ${name} `);
  });

  test("says so when Node is too old", async () => {
    const older = 'data:text/javascript,Object.defineProperty(process.versions, "node", { value: "20.18.3" })';
    const result = await run([
      process.execPath,
      "--import",
      older,
      join(root, "usr/lib/tugd/dist/tugd.cjs"),
      "--version",
    ]);
    expect(result).toMatchObject({ exitCode: 78, stderr: expect.stringContaining("Install Node.js 20.19") });
  });

  test("has a man page with every command, its options and its example", () => {
    const page = String(gunzipSync(readFileSync(join(root, "usr/share/man/man1/tugd.1.gz")))).replaceAll("\\-", "-");
    for (const name of Object.values(commandGroups).flatMap(Object.keys)) expect(page).toContain(`.SS tugd ${name} `);
    expect(page).toMatch(/\.SS tugd hub serve [\s\S]*--data-dir[\s\S]*\$ tugd hub serve/);
  });

  test("completes commands, subcommands and options in bash", async () => {
    expect(await complete("tugd publ")).toEqual(["publish"]);
    expect(await complete("tugd node ")).toContain("add");
    expect(await complete("tugd hub serve --json --data")).toContain("--data-dir");
  });

  test("has an example config that is valid, also with every commented key switched on", () => {
    const example = readFileSync(join(root, "usr/share/doc/tugd/examples/agent.yaml"), "utf8");
    const uncommented = (text: string) => parseConfig(text.replace(/^( *)# ( *[a-z_]+:)/gm, "$1$2"), "agent.yaml");
    expect(uncommented(example).privileged_stacks).toBeDefined();
    expect(uncommented(example.replace(/^.*# example.*$/gm, ""))).toEqual(parseConfig(example, "agent.yaml"));
  });
});
