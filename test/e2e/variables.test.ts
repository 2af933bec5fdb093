import { readFileSync, symlinkSync } from "node:fs";
import { userInfo } from "node:os";
import { join, relative } from "node:path";
import { expect, test } from "vitest";
import { composeVersions, describeWith, tempDir } from "../lab/index.ts";
import { app, needing, rendererFor } from "./rendering.ts";

const secretValues = JSON.parse(readFileSync(new URL("../fixtures/secret-values.json", import.meta.url), "utf8"));
const lines = (values) =>
  Object.entries(values)
    .map(([name, value]) => `${name}=${value}\n`)
    .join("");

/** Each would break or change `compose config`, were it taken as a setting. */
const SETTINGS = {
  ...{ COMPOSE_FILE: "/nowhere", COMPOSE_PATH_SEPARATOR: "a", COMPOSE_PROFILES: "off", COMPOSE_ENV_FILES: "/nowhere" },
  ...{ COMPOSE_PARALLEL_LIMIT: "many", COMPOSE_PROGRESS: "json", COMPOSE_ANSI: "always", COMPOSE_STATUS_STDOUT: "1" },
  ...{ COMPOSE_COMPATIBILITY: "1", COMPOSE_CONVERT_WINDOWS_PATHS: "1", COMPOSE_DISABLE_ENV_FILE: "odd" },
  ...{ COMPOSE_EXPERIMENTAL: "odd", COMPOSE_EXPERIMENTAL_GIT_REMOTE: "odd", COMPOSE_EXPERIMENTAL_OCI_REMOTE: "odd" },
  ...{
    DOCKER_HOST: "odd://",
    DOCKER_CONTEXT: "none",
    DOCKER_CONFIG: "/nowhere",
    DOCKER_DEFAULT_PLATFORM: "linux/s390x",
  },
};

for (const version of composeVersions) {
  describeWith(["compose"], `variables, on Compose ${version}`, () => {
    const render = rendererFor(version);

    test("COMPOSE_* and DOCKER_* reach references and containers, and steer nothing", async () => {
      const files = {
        "compose.yaml": `include: [a/c.yaml]\n${app("env_file: .env, build: ., labels: {H: '${DOCKER_HOST:-}'}", "  off: {image: x, profiles: [off]}")}`,
        "a/c.yaml": "services: {a: {image: 'a:${TAG}'}}",
        "a/.env": "TAG=1",
        "tugd.yaml": "compose_files: [compose.yaml]\nprofiles: []\n",
      };
      const portable = ({ model, projectDir }) => JSON.parse(JSON.stringify(model).replaceAll(projectDir, ""));
      const plain = portable(await render(files));
      const expected = { ...plain.services.app, environment: SETTINGS, labels: { H: "odd://" } };
      const secrets = `${files["tugd.yaml"]}${needing(...Object.keys(SETTINGS))}`;
      for (const result of [
        await render({ ...files, ".env": lines(SETTINGS) }),
        await render({ ...files, "tugd.yaml": secrets }, { secrets: SETTINGS }),
      ]) {
        expect(result.verdict).toBe("ok");
        expect(portable(result)).toEqual({ ...plain, services: { ...plain.services, app: expected } });
      }
    });

    test("COMPOSE_PROJECT_NAME is the stack's name, also where that overrules it", async () => {
      const { model } = await render({
        "compose.yaml": app("env_file: .env, hostname: '${COMPOSE_PROJECT_NAME}'"),
        ".env": "COMPOSE_PROJECT_NAME=other\nDB=${COMPOSE_PROJECT_NAME}_db",
      });
      expect(model.services.app).toMatchObject({ hostname: "shop", environment: { DB: "shop_db" } });
    });

    test("the .env beside a Compose file in another folder gives what is still unset", async () => {
      const { model } = await render({
        "up/a.yaml": app("environment: [A, B]"),
        ".env": "COMPOSE_FILE=up/a.yaml\nA=top",
        "up/.env": "A=sub\nB=${A}-sub",
      });
      expect(model.services.app.environment).toEqual({ A: "top", B: "top-sub" });
    });

    test.runIf(version === "newest")("secrets arrive exactly through `format: raw`, and lines as written", async () => {
      const values = secretValues.map((entry) => entry.value ?? entry);
      const secrets = Object.fromEntries(values.map((value, index) => [`S${index}`, value]));
      const { model } = await render(
        {
          "compose.yaml": app("env_file: [{path: .env, format: raw}]"),
          ".env": 'S0=placeholder\nQ="a" # b\n',
          "tugd.yaml": needing(...Object.keys(secrets)),
        },
        { secrets },
      );
      expect(model.services.app.environment).toEqual({ ...secrets, Q: '"a" # b' });
    });

    test.each([
      [
        "env_file: k.env",
        "k.env",
        "K=-----BEGIN KEY-----\nhunter/2+==\n",
        /^COMPOSE_INVALID: k.env, line 2: this is not/,
      ],
      ["env_file: k.env", "k.env", 'K="hunter2', /^COMPOSE_INVALID: k.env, line 1: a quote/],
      ["env_file: k.env", "k.env", "A=1\nK=a$hunter2", /^ENV_INCOMPLETE: k.env, line 2: a `\$`/],
      ["", ".env.template", "# note\n\nK=a${hunter 2", /^COMPOSE_INVALID: .env.template, line 3: a `\$\{`/],
      ...(version === "newest"
        ? [["env_file: [{path: k, format: raw}]", "k", "A=1\nmy hunter2", /^COMPOSE_INVALID: k, line 2: this is not/]]
        : []),
    ])("with %j, an error in %s gives the line and does not quote it", async (settings, file, text, words) => {
      const { verdict } = await render({ "compose.yaml": app(settings), [file]: text });
      expect(verdict).toMatch(words);
      expect(verdict).not.toContain("hunter");
    });

    test("an env file on the host is read where the node allows its path", async () => {
      const host = tempDir({ "shop/app.env": "A=host", "other.env": "A=other" });
      symlinkSync("../other.env", join(host, "shop/link.env"));
      const config = { allowed_host_paths: [`${host}/shop:ro`] };
      const reading = (file) => app(`env_file: ${host}/${file}`);
      expect((await render(reading("shop/app.env"), { config })).model.services.app.environment).toEqual({ A: "host" });
      for (const file of ["other.env", "shop/link.env", "shop/../other.env"]) {
        expect((await render(reading(file), { config })).verdict).toMatch(/^BUNDLE_PATH.*allowed_host_paths/);
      }
    });

    test("an env file under `~` is one on the host, like a mount", async () => {
      const host = tempDir({ "app.env": "A=host" });
      const compose = app(`env_file: "~/${relative(userInfo().homedir, host)}/\${NAME:-app}.env"`);
      const { model } = await render({ "compose.yaml": compose, "tugd.yaml": "allow_privileged: true" });
      expect(model.services.app.environment).toEqual({ A: "host" });
      expect((await render(compose)).verdict).toMatch(/^BUNDLE_PATH.*allowed_host_paths/);
    });

    test("away from the node, the rest is checked without the host's env files", async () => {
      const compose = `x-a: &a [a.env, {path: "/nowhere/a.env"}]\n${app("env_file: *a", "include: [{path: b.yaml, env_file: /nowhere/b}]")}`;
      const files = {
        "compose.yaml": compose,
        "b.yaml": "services:\n  b:\n    image: b:${TAG:-1}\n    env_file: ${D:-/nowhere}/c.env # on the host\n",
        "a.env": "A=1",
        "tugd.yaml": "allow_privileged: true",
      };
      const { model, verdict } = await render(files, { awayFromNode: true });
      expect(verdict).toBe("ok");
      expect(model.services).toMatchObject({ app: { environment: { A: "1" } }, b: { image: "b:1" } });
      expect((await render(files)).verdict).toMatch(/^COMPOSE_INVALID.*\/nowhere/);
    });
  });
}
