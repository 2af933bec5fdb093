import { existsSync, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { image, startHub } from "../lab/index.ts";
import { changed, newStack, onOneOfCompose, type Project, service, shell } from "./release/fixture.ts";

const SECRET = "correct-horse-battery";

/** From version 1 to 2, each service changes in the way that its name says. */
function version(v: number, secret = SECRET): Project {
  const services = {
    same: service({ volumes: ["./steady:/steady:ro"], environment: { SITE: "${SITE:-none}" } }),
    variable: service({ environment: { V: `value-${v}`, OTHER: "x" } }),
    follower: service({ network_mode: "service:variable" }),
    key: service({ hostname: `host-${v}` }),
    file: service({ volumes: ["./conf:/conf:ro"] }),
    secret: service({ environment: { PASSWORD: "${S}" } }),
    built: service({ image: undefined, build: { context: "./app", network: "none" } }),
    scaled: service({ scale: v }),
    ordered: service({ depends_on: v === 1 ? ["same"] : ["same", "key"] }),
    migrate: shell("true"),
    [v === 1 ? "old" : "new"]: service(),
  };
  const files = {
    "steady/a": "a",
    "conf/site.conf": `${v}`,
    "conf/other.conf": "same",
    "app/Dockerfile": `FROM ${image}\nCOPY main.sh /\n`,
    "app/main.sh": `${v}`,
  };
  return { services, files, secrets: { S: secret }, manifest: { jobs: ["migrate"], vars: ["SITE"] } };
}

const FROM_1_TO_2 = {
  same: "keep",
  variable: "recreate: changed variables: V",
  follower: "recreate: it shares the network, processes or volumes of variable",
  key: "recreate: changed keys: hostname",
  file: "recreate: changed files: conf/site.conf",
  secret: "keep",
  built: "recreate: changed build files: app/main.sh",
  migrate: expect.stringMatching(/^run: a job/),
  scaled: "scale: replicas: 1 to 2",
  ordered: expect.stringMatching(/^(keep|may-recreate: under Compose 2.*key)$/),
  new: "create: new",
  old: "remove: no longer in the stack",
};

const verdicts = ({ services }) =>
  Object.fromEntries(services.map(({ service, action, reasons }) => [service, [action, ...reasons].join(": ")]));
const touched = ({ services }) =>
  services
    .filter(({ action }) => action !== "keep" && action !== "scale")
    .map(({ service }) => service)
    .sort();
const stamps = (dir: string) =>
  readdirSync(dir, { recursive: true }).map((path) => `${path} ${statSync(join(dir, path)).ctimeMs}`);

function expectCameTrue(group, replaced: string[]) {
  const doubtful = group.services.filter(({ action }) => action === "may-recreate").map(({ service }) => service);
  expect([...new Set([...replaced, ...doubtful])].sort()).toEqual(touched(group));
}

onOneOfCompose("newest", "a dry run", (host) => {
  const images = () =>
    host()
      .docker(["images", "--all", "--format", "{{.ID}} {{.Tag}}"])
      .then((text) => text.split("\n").sort());

  test("of apply changes nothing, tells no value, and predicts what the real apply does", async () => {
    const stack = newStack(host());
    const first = await stack.applied(version(1), "--dry-run");
    expect(existsSync(stack.env.TUGD_STATE_DIR)).toBe(false);
    await stack.applied(version(1));
    const before = await stack.ids(true);
    expect(touched(first.groups[0])).toEqual(changed({}, before));
    expect(touched((await stack.applied(version(1), "--dry-run")).groups[0])).toEqual([]);

    const untouched = [stamps(stack.env.TUGD_STATE_DIR), await images(), before];
    const next = version(2, "a-rotated-password");
    const result = await stack.apply(next, "--dry-run");
    const [group] = result.json().groups;
    expect(verdicts(group)).toEqual({ ...FROM_1_TO_2, secret: "recreate: changed variables: PASSWORD" });
    expect(result.output).not.toMatch(/correct-horse|a-rotated|value-2/);
    await stack.refused("PRIVILEGED_REFUSED", { services: { app: service({ privileged: true }) } }, "--dry-run");
    expect([stamps(stack.env.TUGD_STATE_DIR), await images(), await stack.ids(true)]).toEqual(untouched);

    await stack.applied(next);
    expectCameTrue(group, changed(before, await stack.ids(true)));
    await stack.refused("ROLLBACK_REFUSED", version(1), "--dry-run");
  });

  test("of publish changes nothing, groups equal nodes, and predicts what a node then does", async () => {
    const hub = await startHub();
    onTestFinished(async () => void (await hub.stop()));
    const stack = newStack(host());
    const env = ["--env", "default"];
    await hub.enrol({ tugd: (args, options) => host().tugd(args, { ...options, env: stack.env }) }, "a");
    for (const node of ["b", "c"]) await hub.ok(["node", "add", node, ...env]);
    await hub.ok(["secret", "set", "app", "--key", "S", ...env], { input: SECRET });
    await hub.ok(["var", "set", "SITE=north", "--node", "a", ...env]);
    const publish = (project: Project, ...args: string[]) => {
      stack.write(project);
      return hub
        .tugd(["publish", stack.dir, ...env, ...args, "--json"], { env: host().env })
        .then((result) => result.json());
    };
    await publish(version(1), "--node", "a");
    expect((await stack.tick()).exitCode).toBe(0);
    const before = await stack.ids(true);

    const { events } = await hub.ok(["events"]);
    const { sha, groups, detail } = await publish(version(2), "--dry-run", "--all-nodes", "--waves", "1,100%");
    expect(detail).toBe("");
    expect(groups.map(({ nodes }) => nodes)).toEqual([["b", "c"], ["a"]]);
    expect(verdicts(groups[1])).toEqual(FROM_1_TO_2);
    const withoutCompose = await hub.tugd(["publish", stack.dir, ...env, "--dry-run", "--all-nodes"], {
      env: { PATH: "" },
    });
    expect([withoutCompose.exitCode, withoutCompose.stdout]).toEqual([
      0,
      expect.stringMatching(/b, c.*not checked or compared/s),
    ]);
    const privileged = await publish({ services: { app: service({ privileged: true }) } }, "--dry-run");
    expect(privileged).toMatchObject({ ok: false, code: "PRIVILEGED_REFUSED" });
    expect((await hub.ok(["events"])).events).toEqual(events);
    expect((await hub.ok(["rollout", "list"])).rollouts).toEqual([]);
    const headers = { authorization: `Bearer ${hub.token}` };
    expect((await fetch(`${hub.url}/v1/envs/default/stacks/${stack.name}/bundles/${sha}`, { headers })).status).toBe(
      404,
    );

    expect((await publish(version(2))).sha).toBe(sha);
    expect((await stack.tick()).exitCode).toBe(0);
    expectCameTrue(groups[1], changed(before, await stack.ids(true)));
    await hub.ok(["freeze", stack.name, ...env]);
    expect(await publish(version(3), "--dry-run")).toMatchObject({ ok: false, code: "STACK_FROZEN" });
  });
});
