import { appendFileSync, existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { composeBinary, must, oneOf, onHost, succeeded, tempDir } from "../../lab/index.ts";
import { generate, TRAITS } from "./generate.ts";
import { lookInside } from "./inside.ts";

const range = (first: number, count: number) => Array.from({ length: count }, (_, index) => first + index);
const USUAL = range(1, 6);
const SEEDS = oneOf([USUAL, range(7, 100)], USUAL).flat();

test("the usual seeds have every trait between them", () => {
  expect(new Set(USUAL.flatMap((seed) => generate(seed).traits))).toEqual(new Set(Object.keys(TRAITS)));
});

onHost("a generated project", (host) => {
  test.each(SEEDS)("runs after `tugd init --yes` as it does under Compose (seed %i)", async (seed) => {
    const project = generate(seed);
    const root = join(tempDir(), "repository");
    // As a variable, the engine's address would win over the project's own DOCKER_HOST.
    const { DOCKER_HOST, ...shell } = host().env;
    const compose = (...args: string[]) =>
      must([composeBinary(), "--host", DOCKER_HOST, ...args], { cwd: join(root, project.folder), env: shell });
    const env = { TUGD_STATE_DIR: join(tempDir(), "state") };
    const tugd = async (...args: string[]) => succeeded(await host().tugd(args, { env }), `tugd ${args[0]}`);
    onTestFinished(async () => {
      const left = (await host().docker(["ps", "-aq"])).split("\n").filter(Boolean);
      if (left.length > 0) await host().docker(["rm", "-f", ...left]);
    });

    project.write(root);
    await compose("up", "-d", "--build");
    const underCompose = await lookInside(host(), ["/built"]);
    await compose("down", "--volumes", "--rmi", "local");

    rmSync(root, { recursive: true });
    const dir = project.write(root);
    await tugd("init", dir, "--yes");
    appendFileSync(join(dir, "tugd.yaml"), "settle_s: 0\n");
    expect((await tugd("check", dir)).stderr).toBe("");
    const secrets = join(dir, "tugd.secrets.json");
    await tugd("apply", dir, ...(existsSync(secrets) ? ["--secrets-file", secrets] : []));

    expect(underCompose.web.inside).toContainEqual(expect.stringMatching(/^variable PATH=/));
    expect(await lookInside(host(), ["/built"]), project.traits.join("; ")).toEqual(underCompose);
  });
});
