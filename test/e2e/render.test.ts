import { readFileSync, statSync, symlinkSync } from "node:fs";
import { userInfo } from "node:os";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { openBundle } from "../../src/bundle/unpack.ts";
import { systemDisk } from "../../src/platform/disk.ts";
import { composeVersions, describeWith } from "../lab/index.ts";
import { app, needing, rendererFor } from "./rendering.ts";

const secretValues = JSON.parse(readFileSync(new URL("../fixtures/secret-values.json", import.meta.url), "utf8"));

for (const version of composeVersions) {
  describeWith(["compose"], `rendering, on Compose ${version}`, () => {
    const render = rendererFor(version);
    const withSecret = (settings, options = {}, files = {}) =>
      render({ "compose.yaml": app(settings), "tugd.yaml": needing("S"), ...files }, options);

    test("any secret arrives exactly: by reference, through the template and through env_file", async () => {
      const awkward = fc.string({
        unit: fc.constantFrom(..."\\\"'$\n\r\t {}#=`n0é\u2028\u0085\u001b", "${A}", "$$"),
        maxLength: 8,
      });
      const values = [...secretValues, ...fc.sample(awkward, 300)];
      const each = (make) => values.map((value, index) => make(`S${index}`, value));
      const { model, calls, verdict } = await render(
        {
          "compose.yaml": app(`env_file: .env, labels: {${each((name) => `${name}: "\${${name}}"`)}}`),
          ".env.template": each((name) => `T${name}=<\${${name}}>\nQ${name}="<\${${name}}>"\n`).join(""),
          "tugd.yaml": needing(...each((name) => name)),
        },
        { secrets: Object.fromEntries(each((name, value) => [name, value])) },
      );
      expect(verdict).toBe("ok");
      const { environment: env, labels } = model.services.app;
      expect(each((name) => [labels[name], env[name], env[`T${name}`], env[`Q${name}`]])).toEqual(
        values.map((value) => [value, value, `<${value}>`, `<${value}>`]),
      );
      expect(calls).toBe(1);
    });

    test("secrets win over vars, vars over published values, and those over the template", async () => {
      const { model, projectDir, envText, bundle } = await render(
        {
          "compose.yaml": app("env_file: .env"),
          ".env": "A=t\nB=t\nC=t\nD=t\nALL=${A}${B}${C}${D}",
          "tugd.yaml": `${needing("A")}vars: [A, B, C]`,
        },
        { secrets: { A: "s" }, vars: { A: "v", B: "v", D: "undeclared" }, values: { A: "p", B: "p", C: "p" } },
      );
      expect(model.services.app.environment).toEqual({ A: "s", B: "v", C: "p", D: "t", ALL: "svpt" });
      expect(envText).toBe('A="s"\nB="v"\nC="p"\nD=t\nALL=${A}${B}${C}${D}\n');
      expect(statSync(join(projectDir, ".env")).mode & 0o777).toBe(0o600);
      expect(await openBundle(systemDisk, bundle)).toEqual(bundle);
    });

    test("nested includes with their own .env, and extends, resolve in one call", async () => {
      const { model, projectDir, calls } = await render({
        "docker-compose.yml": `name: other\ninclude: [a/compose.yaml]\n${app("extends: {file: base/s.yaml, service: s}")}`,
        "docker-compose.override.yml": "services: {app: {command: 'echo $$HOME ${COMPOSE_PROJECT_NAME}'}}",
        "base/s.yaml": "services: {s: {env_file: ../common.env, volumes: ['./conf:/c:ro']}}",
        "a/compose.yaml": "include: [b/compose.yaml]\nservices: {a: {image: 'a:${TAG}'}}",
        "a/b/compose.yaml": "services: {b: {image: 'b:${TAG}${OWN}', build: ., env_file: ../../common.env}}",
        ...{ "a/.env": "TAG=1", "a/b/.env": "OWN=2", "common.env": "\ufeffX=y\r\n" },
      });
      expect(model).toMatchObject({
        name: "shop",
        services: {
          app: {
            command: ["echo", "$HOME", "shop"],
            environment: { X: "y" },
            volumes: [{ source: `${projectDir}/base/conf` }],
          },
          a: { image: "a:1" },
          b: { image: "b:12", build: { context: `${projectDir}/a/b` }, environment: { X: "y" } },
        },
      });
      expect(calls).toBe(1);
    });

    test("the manifest chooses files and profiles over .env", async () => {
      const { model, projectDir } = await render({
        "deploy/a.yaml": `${app("volumes: ['../www:/w:ro']")}`,
        "deploy/b.yaml": "services: {on: {image: x, profiles: [on]}, off: {image: x, profiles: [off]}}",
        ".env": "COMPOSE_PROFILES=off\nCOMPOSE_FILE=/nowhere\nCOMPOSE_PROJECT_NAME=x\nCOMPOSE_ENV_FILES=/nowhere",
        "tugd.yaml": "compose_files: [deploy/a.yaml, ./deploy/b.yaml]\nprofiles: [on]\nno_heal: [off]",
      });
      expect([model.name, ...Object.keys(model.services)]).toEqual(["shop", "app", "on"]);
      expect(model.services.app.volumes[0].source).toBe(`${projectDir}/www`);
    });

    test("nothing is left for the environment of a later Compose to fill", async () => {
      const top = "secrets: {s: {environment: S}}\nconfigs: {c: {environment: T}}";
      const settings = "environment: [HOME, T], build: {context: ., args: [PATH]}, secrets: [s], configs: [c]";
      const { model } = await withSecret(
        "",
        { secrets: { S: "a$b" } },
        { "compose.yaml": app(settings, top), ".env": "T=${S}!" },
      );
      expect(model.services.app.environment).toEqual({ T: "a$b!" });
      expect(model.services.app.build.args ?? {}).toEqual({});
      expect([model.secrets.s, model.configs.c]).toEqual([
        { name: "shop_s", content: "a$b" },
        { name: "shop_c", content: "a$b!" },
      ]);
      expect((await render(app("secrets: [s]", "secrets: {s: {environment: HOME}}"))).verdict).toMatch(
        /^ENV_INCOMPLETE.*HOME/,
      );
    });

    test("mounts name the place that they really use", async () => {
      const volumes = "volumes: {db: {driver: local, driver_opts: {type: none, o: bind, device: ./db}}}";
      const { model, projectDir } = await render(
        {
          "compose.yaml": app("volumes: ['./now:/a:ro', 'db:/b', '~/x:/c']", volumes),
          "v2/x": "",
          "tugd.yaml": "allow_privileged: true",
        },
        { prepare: (dir) => symlinkSync("v2", join(dir, "now")) },
      );
      expect(model.services.app.volumes.map(({ type, source }) => `${type} ${source}`)).toEqual(
        [`${projectDir}/v2`, `${projectDir}/db`, join(userInfo().homedir, "x")].map((path) => `bind ${path}`),
      );
    });

    test("YAML that only Compose's parser takes works, and so do hundreds of aliases", async () => {
      const loose = 'services:\n  app:\n    image: x\n    command: ["a",\n    "b"]\n    hostname: "c\n    d"\n';
      expect((await render(loose)).model.services.app.command).toEqual(["a", "b"]);
      const services = Array.from({ length: 200 }, (_, index) => `  s${index}: {<<: *base}\n`).join("");
      expect((await render(`x-base: &base {image: x}\nservices:\n${services}`)).calls).toBe(1);
    });

    test.each([
      ["a syntax error", "services:\n  app: [", /^COMPOSE_INVALID: compose.yaml: .*line 2/],
      ["a misspelt key", app("prots: []"), /^COMPOSE_INVALID: .* validating compose.yaml: .*prots/],
      ["no active service", app("profiles: [x]"), /^COMPOSE_INVALID: .*no service/],
      ["an include of itself", app("", "include: [compose.yaml]"), /^COMPOSE_INVALID: .*cycle/],
      [
        "a config that was not packed",
        app("configs: [c]", "configs: {c: {file: c.txt}}"),
        /^COMPOSE_INVALID: .*c\.txt/,
      ],
      ["every unset variable", app("hostname: '${B}$A'"), /^ENV_INCOMPLETE: Nothing supplies A, B\./],
      ["an unset variable in a path", app("env_file: '${DIR}/a.env'"), /^ENV_INCOMPLETE: .*DIR/],
      [
        "an unset variable in an env file",
        { "compose.yaml": app("env_file: e"), e: "A=${B}" },
        /^ENV_INCOMPLETE: .* B\./,
      ],
      [
        "an unset variable behind another error",
        { "compose.yaml": app("prots: []"), "compose.override.yaml": app("user: $U") },
        /^ENV_INCOMPLETE/,
      ],
      ["a var that nobody set", { "compose.yaml": app("user: $U"), "tugd.yaml": "vars: [U]" }, /^ENV_INCOMPLETE/],
      [
        "a job that is no service",
        { "compose.yaml": app(), "tugd.yaml": "jobs: [ap]" },
        /^MANIFEST_INVALID: .*mean `app`/,
      ],
      [
        "moved data of no service",
        { "compose.yaml": app(), "tugd.yaml": "data_moved: ['db:/x']" },
        /^MANIFEST_INVALID/,
      ],
    ])("names %s", async (_, files, verdict) => {
      expect((await render(files)).verdict).toMatch(verdict);
    });

    describe("before the secrets are known", () => {
      test.each([
        "ports: ['${S}:80']",
        "ports: ['${S}:80:80']",
        "ports: ['${S}']",
        "ports: [{target: '${S}'}]",
        "mem_limit: '${S}'",
        "deploy: {replicas: '${S}'}",
        "privileged: '${S}'",
        "stop_grace_period: '${S}'",
        "pull_policy: '${S}'",
        "volumes: ['${S}:/data']",
        "volumes: ['/srv/${S}:/data']",
        "cap_add: ['${S}']",
        "network_mode: 'container:${S}'",
      ])("%s passes, and the rest is still judged", async (settings) => {
        expect((await withSecret(settings)).verdict).toBe("ok");
        expect((await withSecret(`${settings}, pid: host`)).verdict).toMatch(
          /^PRIVILEGED_REFUSED: [^;]*app.pid \(host\)\./,
        );
      });

      test.each(["env_file: '${S}.env'", "cgroup: '${S}'", "depends_on: ['${S}']", "ports: ['${S}:80-81']"])(
        "%s is left for when they are",
        async (settings) => expect((await withSecret(settings)).verdict).toBe("ok"),
      );

      test("a fault of the stack's own is not put down to them", async () => {
        expect((await withSecret("environment: {A: $S}, prots: []")).verdict).toMatch(/^COMPOSE_INVALID.*prots/);
        expect((await withSecret("ports: ['$S:80'], prots: []")).verdict).toMatch(/^COMPOSE_INVALID.*prots/);
      });

      test("`tugd check` takes a var on trust, also as a port by way of the template", async () => {
        const files = { "compose.yaml": app("ports: ['${P}']"), ".env": "P=${V}:80", "tugd.yaml": "vars: [V]" };
        expect((await render(files, { vars: null })).model.services.app.ports).toHaveLength(1);
      });
    });

    test.each([
      ["ports: ['${S}']", "Hunter2:80/Hunter2", /^COMPOSE_INVALID: .*withheld/],
      ["mem_limit: '${S}'", "Hunter2", /^COMPOSE_INVALID: .*services.app.mem_limit/],
      ["env_file: '${S}'", "Hunter2", /^COMPOSE_INVALID/],
      ["env_file: '${S}'", "/Hunter2", /^BUNDLE_PATH/],
      ["build: '${S}'", "../Hunter2", /^BUNDLE_PATH/],
      ["volumes: ['${S}:/x']", "../Hunter2", /^BUNDLE_PATH/],
      ["volumes: ['${S}:/x']", "/Hunter2", /^PRIVILEGED_REFUSED/],
      ["privileged: '${S}'", "true", /^PRIVILEGED_REFUSED: .*app.privileged/],
      ["user: '${S:?}'", "", /^ENV_INCOMPLETE: Nothing supplies S\./],
      ["user: '${S}${UNSET}'", "Hunter2", /^ENV_INCOMPLETE: Nothing supplies UNSET\./],
    ])("with the secrets in, %s as %j is refused without quoting it", async (settings, value, expected) => {
      const { verdict } = await withSecret(settings, { secrets: { S: value } });
      expect(verdict).toMatch(expected);
      expect(verdict).not.toMatch(/hunter|standin/i);
    });

    describe("under trusted_keys", () => {
      const config = { trusted_keys: ["any"] };

      test.each([
        ["command: 'run ${S}'", "command"],
        ["entrypoint: ['${T}']", "entrypoint"],
        ["healthcheck: {test: 'x ${S}'}", "healthcheck"],
        ["build: {context: ., args: [S]}", "build"],
        ["command: 'run ${S}', ports: ['${S}:80']", "command"],
        ...(version === "2.26" ? [] : [["post_start: [{command: '${S}'}]", "post_start"]]),
      ])("a secret may not reach %s", async (settings, key) => {
        const { verdict } = await withSecret(settings, { config, secrets: { S: "61" } }, { ".env": "T=x${S}" });
        expect(verdict).toMatch(new RegExp(`^BUNDLE_UNSIGNED: .*services.app.${key}\\.`));
      });

      test("a var may not alter the image, which is known before the lease; the bundle's own value may", async () => {
        const files = {
          "compose.yaml": "services: {app: {image: 'app:${TAG}'}}",
          ".env": "TAG=1",
          "tugd.yaml": "vars: [TAG]",
        };
        expect((await render(files, { config, vars: { TAG: "2" } })).verdict).toMatch(/^BUNDLE_UNSIGNED: .*app.image/);
        expect((await render(files, { config, vars: { TAG: "1" } })).verdict).toBe("ok");
        expect((await render(files, { config, values: { TAG: "3" } })).verdict).toBe("ok");
        expect((await render(files, { vars: { TAG: "2" } })).verdict).toBe("ok");
      });

      test("a var may not choose the file that says what runs", async () => {
        const files = {
          "compose.yaml": "include: ['${V:-a}.yaml']",
          "a.yaml": app(),
          "b.yaml": app("command: sh"),
          "tugd.yaml": "vars: [V]",
        };
        expect((await render(files, { config, vars: { V: "b" } })).verdict).toMatch(/^BUNDLE_UNSIGNED/);
      });

      test("secrets still reach the environment and ports", async () => {
        const { model, envText } = await withSecret("environment: [S], ports: ['${S}:80'], command: 'echo $$S'", {
          config,
          secrets: { S: "8080" },
        });
        expect(model.services.app.environment).toEqual({ S: "8080" });
        expect(envText).toBe('S="8080"\n');
      });
    });
  });
}
