import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Command } from "commander";
import { expect, onTestFinished, test, vi } from "vitest";
import { parseSettings } from "../../src/bundle/settings.ts";
import { define } from "../../src/cli/author/init.ts";
import { bundleOf } from "../bundle/archives.ts";
import { notPackedIn } from "../bundle/folders.ts";
import { tempDir } from "../lab/files.ts";

const COMPOSE = "name: shop\nservices: {app: {image: app}}\n";

async function init(dir: string) {
  const write = vi.spyOn(process.stdout, "write").mockReturnValue(true);
  onTestFinished(() => write.mockRestore());
  const command = new Command();
  define(command);
  await command.parseAsync([dir, "--yes"], { from: "user" });
  return write.mock.calls.map(([text]) => text).join("");
}

test("init tells where a node will look for a secret that tugd.yaml already names", async () => {
  const printed = await init(
    tempDir({
      "compose.yaml": COMPOSE,
      ".env": "DB_PASSWORD=hunter2\nAPI_TOKEN=hunter3\n",
      "tugd.yaml": "secrets:\n  DB_PASSWORD: {path: main db, key: password}\n",
    }),
  );
  expect(printed).toContain("  tugd secret set 'main db' --env ENV --key password\n");
  expect(printed).toContain("  tugd secret set shop/API_TOKEN --env ENV\n");
});

test("init leaves a .env alone when rewriting it would change a value", async () => {
  const dir = tempDir({ "compose.yaml": COMPOSE });
  const latin1 = Buffer.from("DB_PASSWORD=pässword\n", "latin1");
  writeFileSync(join(dir, ".env"), latin1);
  await expect(init(dir)).rejects.toMatchObject({ code: "INPUT_INVALID", message: ".env is not UTF-8." });
  expect(readFileSync(join(dir, ".env"))).toEqual(latin1);
  expect(existsSync(join(dir, "tugd.secrets.json"))).toBe(false);
});

const read = (dir: string, file: string) => readFileSync(join(dir, file), "utf8");
const settingsOf = (dir: string) => parseSettings(read(dir, "tugd.yaml"), "tugd.yaml");
const stack = (services: object, files = {}) =>
  tempDir({ "compose.yaml": JSON.stringify({ name: "shop", services }), ...files });

test("init --yes ships what Compose would use, lists data and jobs, and leaves nothing to warn of", async () => {
  const volumes = ["./etc:/etc/app", "./plugins:/plugins", "${UP:-./uploads}:/up", "./state:/s", "./tls:/var/lib/tls"];
  const dir = stack(
    {
      app: {
        volumes,
        depends_on: { schema: { condition: "service_completed_successfully" } },
        command: "$$A ${B} ${C:-c}",
      },
      schema: {},
      "setup-ui": {},
    },
    {
      ".gitignore": "compose.override.yaml\nlocal*\ntls\nprod.env\n",
      "compose.override.yaml": "services: {app: {env_file: prod.env}}",
      ...{ "prod.env": "A=1", "etc/base": "", "etc/local.conf": "", "etc/local-map": "", "tls/a.pem": "" },
      ...{ "state/PG_VERSION": "16", "plugins/": "", ".env": "SITE=shop" },
    },
  );
  expect(await init(dir)).toContain("These may belong under `jobs`: setup-ui.");
  expect(settingsOf(dir)).toMatchObject({
    stack: "shop",
    jobs: ["schema"],
    data: ["state", "uploads"],
    may_be_unset: ["B"],
  });
  const { paths, warnings } = await bundleOf(dir);
  expect(paths).toEqual(
    expect.arrayContaining(["compose.override.yaml", "prod.env", "etc/local.conf", "etc/local-map", "tls/a.pem"]),
  );
  expect([paths.includes("state"), warnings]).toEqual([false, []]);
  expect(await init(dir)).toContain("tugd.yaml is up to date");
});

test("after init, a clone that lacks the ignored files is refused, and does not deploy another project", async () => {
  const ignored = { ".env": "COMPOSE_PROJECT_NAME=live", "compose.override.yaml": "services: {}", "tls/a.pem": "x" };
  const dir = stack({ app: { volumes: ["./tls:/tls:ro"] } }, { ".gitignore": ".env\n*.override.*\n*.pem", ...ignored });
  await init(dir);
  expect(await notPackedIn(dir)).toEqual([]);
  for (const file of Object.keys(ignored)) rmSync(join(dir, file));
  expect((await notPackedIn(dir)).sort()).toEqual(Object.keys(ignored));
});

test("a clone may lack an ignored .env that held only secrets", async () => {
  const dir = stack({ app: { env_file: ".env" } }, { ".gitignore": ".env", ".env": "DBPASS=one" });
  await init(dir);
  rmSync(join(dir, ".env"));
  expect(await notPackedIn(dir)).toEqual([]);
});

test("init --yes takes .env, as Compose does, where the template is only an example", async () => {
  const dir = tempDir({
    "compose.yaml": "services: {app: {image: app}}",
    ".env.template": "COMPOSE_PROJECT_NAME=example\nDBPASS=changeme",
    ".env": "COMPOSE_PROJECT_NAME=live\nDBPASS=one",
  });
  await init(dir);
  const { paths, manifest } = await bundleOf(dir);
  expect([manifest.stack, paths.filter((path) => path.startsWith(".env"))]).toEqual(["live", [".env"]]);
  expect(JSON.parse(read(dir, "tugd.secrets.json"))).toEqual({ DBPASS: "one" });
});

test("init --yes moves secrets out of every env file, and each service keeps its own values", async () => {
  const dir = stack(
    {
      db: { env_file: "db.env", environment: { MYSQL_ROOT_PASSWORD: "${ROOT}", OLD: "${TOKEN:-none}" } },
      cache: { env_file: ["cache.env", { path: "raw.env", format: "raw" }] },
    },
    {
      ".env": "DBPASS=one\nROOT=two\nPASS_SCHEME=bcrypt\nTLS_KEY=./tls/a.key\n",
      "db.env": "# mine\r\nDBPASS=one\r\nPASSWORD='th ree'\r\nTOKEN=four",
      "cache.env": "PASSWORD=five\n",
      "raw.env": 'API_KEY="six" $x\n',
    },
  );
  await init(dir);
  expect(JSON.parse(read(dir, "tugd.secrets.json"))).toEqual({
    ...{ DBPASS: "one", ROOT: "two", PASSWORD: "th ree", DB_TOKEN: "four", CACHE_PASSWORD: "five" },
    API_KEY: '"six" $x',
  });
  const asking = (name: string, variable = name) => `${name}=\${${variable}?run this through tugd with-secrets}`;
  expect([".env", "db.env", "cache.env", "raw.env"].map((file) => read(dir, file))).toEqual([
    `${asking("DBPASS")}\n${asking("ROOT")}\nPASS_SCHEME=bcrypt\nTLS_KEY=./tls/a.key\n`,
    `# mine\r\n${asking("DBPASS")}\r\n${asking("PASSWORD")}\r\n${asking("TOKEN", "DB_TOKEN")}\r\n`,
    `${asking("PASSWORD", "CACHE_PASSWORD")}\n`,
    "API_KEY\n",
  ]);
  expect((await bundleOf(dir)).warnings).toEqual([]);
});

test.each([
  ["a container reads the file itself", { db: { env_file: "db.env", volumes: ["./db.env:/db.env:ro"] } }],
  ["another service would get it through .env", { db: { env_file: "db.env" }, web: { env_file: ".env" } }],
])("init leaves a secret where it is, and says so, if %s", async (_, services) => {
  const dir = stack(services, { "db.env": "PASSWORD=one\n", ".env": "" });
  expect((await bundleOf(dir)).warnings).toEqual([expect.stringContaining("PASSWORD in db.env")]);
  expect(await init(dir)).toContain("would travel in the bundle: PASSWORD.");
  expect([read(dir, "db.env"), (await bundleOf(dir)).warnings]).toEqual(["PASSWORD=one\n", []]);
});
