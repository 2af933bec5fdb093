import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { COMPOSE } from "../bundle/archives.ts";
import { composeBinary } from "../lab/compose.mjs";
import { composeEnv, composeVersions, describeWith, tempDir, tugd } from "../lab/index.ts";
import { run } from "../lab/process.mjs";

const ENV = [
  "# site",
  "PORT=80",
  "DB_PASSWORD='hunter $2'",
  "DB_URL=postgres://app:${DB_PASSWORD}@db/app",
  "CACHE=redis://:hunter3@cache",
  "TOKEN_TTL=60",
  'API_KEY="a\\tb"',
  "",
].join("\r\n");
const read = (dir, file) => readFileSync(join(dir, file), "utf8");

test("pack writes a bundle named after the stack, and warns on stderr", async () => {
  const dir = tempDir({ "compose.yaml": `name: shop\n${COMPOSE}`, ".env": "A=1" });
  const result = await tugd(["pack", ".", "--json"], { cwd: dir });
  expect(result.json()).toMatchObject({ sha: expect.stringMatching(/^[0-9a-f]{64}$/), file: "shop.tugd.tgz" });
  expect(result.stderr).toContain("travel in the bundle");
  expect((await tugd(["pack", ".", "-o", "b.tgz", "--json"], { cwd: dir })).json().sha).toBe(result.json().sha);
});

test("keygen writes a private key and never replaces one", async () => {
  const dir = tempDir();
  const first = await tugd(["keygen", "-o", "key", "--json"], { cwd: dir });
  expect(first.json()).toEqual({ public_key: expect.stringMatching(/^ed25519:/) });
  expect(statSync(join(dir, "key")).mode & 0o777).toBe(0o600);
  const key = read(dir, "key");
  expect(await tugd(["keygen", "-o", "key"], { cwd: dir })).toMatchObject({ exitCode: 1 });
  expect(read(dir, "key")).toBe(key);
});

test("init leaves .env alone unless it is told, and never replaces a tugd.yaml", async () => {
  const dir = tempDir({ "compose.yaml": `name: shop\n${COMPOSE}`, ".env": ENV });
  const result = await tugd(["init", "--json"], { cwd: dir });
  expect(result.json()).toMatchObject({
    stack: "shop",
    moved: [],
    likely_secrets: ["DB_PASSWORD", "CACHE", "API_KEY"],
  });
  expect(read(dir, ".env")).toBe(ENV);
  expect(read(dir, "tugd.yaml")).toMatch(/^stack: shop\n/);
  expect(await tugd(["init"], { cwd: dir })).toMatchObject({
    exitCode: 1,
    stderr: expect.stringContaining("already exists"),
  });
});

describeWith(["compose"], "an author's commands", () => {
  test.each([{}, { "tugd.yaml": "# mine\nstack: 007\nsecrets:\n" }])(
    "init --yes moves secrets out of the bundle (%j)",
    async (files) => {
      const dir = tempDir({
        "compose.yaml": `${COMPOSE}    env_file: .env\n`,
        ".env": ENV,
        ".gitignore": "*.log",
        ...files,
      });
      const result = await tugd(["init", dir, "--yes"]);
      expect(result.output).toContain("tugd secret set");
      expect(result.output).not.toContain("hunter");
      expect(JSON.parse(read(dir, "tugd.secrets.json"))).toEqual({
        DB_PASSWORD: "hunter $2",
        CACHE: "redis://:hunter3@cache",
      });
      expect(statSync(join(dir, "tugd.secrets.json")).mode & 0o777).toBe(0o600);
      expect(read(dir, ".env")).toBe(
        ENV.replace(/^(DB_PASSWORD|CACHE)=.*/gm, (_, name) => `${name}=\${${name}?run this through tugd with-secrets}`),
      );
      expect(read(dir, ".gitignore")).toBe("*.log\n/tugd.secrets.json\n");
      expect(read(dir, "tugd.yaml")).toContain(files["tugd.yaml"] ?? "secrets:\n  DB_PASSWORD");
      expect(await tugd(["check", dir], { env: composeEnv() })).toMatchObject({ exitCode: 0 });
      await tugd(["pack", dir, "-o", join(dir, "b.tgz")]);
      expect(gunzipSync(readFileSync(join(dir, "b.tgz"))).includes("hunter")).toBe(false);
    },
  );

  test.each(composeVersions)("after init, Compose %s stops alone, and is as before with-secrets", async (version) => {
    const dir = tempDir({
      "compose.yaml": `name: shop\n${COMPOSE}    env_file: [.env, app.env]\n    command: ["\${DB_URL}"]\n`,
      ".env": ENV,
      "app.env": "SMTP_PASSWORD='a $b #c ${d}'\n",
    });
    const config = [composeBinary(version), "config", "--format", "json"];
    const before = (await run(config, { cwd: dir })).json();
    await tugd(["init", dir, "--yes"]);
    const alone = await run(config, { cwd: dir });
    expect([alone.exitCode === 0, alone.stderr]).toEqual([false, expect.stringContaining("tugd with-secrets")]);
    expect((await tugd(["with-secrets", ...config], { cwd: dir })).json()).toEqual(before);
  });

  test("with-secrets ends as its program does, and says what it lacks", async () => {
    const cwd = tempDir({ "tugd.secrets.json": '{"CODE": 7}' });
    expect(await tugd(["with-secrets", "sh", "-c", "exit $CODE"], { cwd })).toMatchObject({ exitCode: 7 });
    expect((await tugd(["with-secrets", "no-such-program"], { cwd })).stderr).toContain("cannot be started");
    expect((await tugd(["with-secrets", "true"], { cwd: tempDir() })).stderr).toContain("no tugd.secrets.json here");
  });

  test("check with a node's config tells a signed bundle from an unsigned one, and leaves no files", async () => {
    const [keys, dir, tmp] = [tempDir(), tempDir({ "compose.yaml": COMPOSE }), tempDir()];
    const { public_key } = (await tugd(["keygen", "-o", join(keys, "key"), "--json"])).json();
    const config = join(tempDir({ "agent.yaml": `trusted_keys:\n  - ${public_key}\n` }), "agent.yaml");
    const check = (...more) =>
      tugd(["check", dir, "--config", config, ...more], { env: { ...composeEnv(), TMPDIR: tmp } });
    expect(await check()).toMatchObject({ exitCode: 1, stdout: expect.stringContaining("BUNDLE_UNSIGNED") });
    expect(await check("--sign", join(keys, "key"))).toMatchObject({ exitCode: 0 });
    expect(readdirSync(tmp)).toEqual([]);
  });

  test("check says so when it cannot finish without a real value", async () => {
    const dir = tempDir({ "compose.yaml": `${COMPOSE}    env_file: \${STAGE}.env\n`, "tugd.yaml": "vars: [STAGE]" });
    const result = await tugd(["check", dir], { env: composeEnv() });
    expect(result).toMatchObject({ exitCode: 0, stderr: expect.stringContaining("only a node can check the rest") });
  });

  test("check refuses a value in an env_file that is not UTF-8", async () => {
    const files = {
      "compose.yaml": `${COMPOSE}    env_file: app.env\n`,
      "app.env": Buffer.from("CITY=Zürich", "latin1"),
    };
    const result = await tugd(["check", tempDir(files)], { env: composeEnv() });
    expect(result.exitCode).toBe(1);
    expect(result.output).toContain("app.env, line 1: the value of CITY is not UTF-8.");
  });

  test("a folder that is not there is a usage error", async () => {
    const dir = join(tempDir(), "nope");
    for (const command of ["check", "pack", "init"]) expect(await tugd([command, dir])).toMatchObject({ exitCode: 2 });
    expect(existsSync(dir)).toBe(false);
  });
});
