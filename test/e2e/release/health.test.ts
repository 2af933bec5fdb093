import { expect, test } from "vitest";
import { onEachEngine, withOneOfClassic } from "../../lab/index.ts";
import { changed, healthcheck, newStack, noSnapshots, onOneOfCompose, service, shell } from "./fixture.ts";

// An hour's timeout: a verdict that waited for it would never come within a test.
const patient = { healthy_timeout_s: 3600, settle_s: 1800 };
const good = { services: { app: service({ environment: { V: "good" } }) } };
const counted = (name: string, then = "true") =>
  shell(`echo ${name} >> /log/runs; ${then}`, { volumes: ["./log:/log"] });

onEachEngine(
  "a deploy's verdict",
  (host) => {
    test.each([
      ["crash-loops", { app: shell("echo last words; exit 7", { restart: "always" }) }, "keeps restarting"],
      ["exits", { app: shell("echo last words; exit 7") }, "exited with code 7"],
      [
        "fails its health check",
        { app: shell("echo last words; sleep 3600", { healthcheck: healthcheck("false") }) },
        "is unhealthy",
      ],
      [
        "waits for a dependency that crash-loops",
        {
          db: shell("echo last words; exit 7", {
            restart: "always",
            healthcheck: healthcheck("false", { interval: "1h" }),
          }),
          app: service({ depends_on: { db: { condition: "service_healthy" } } }),
        },
        "db-1",
      ],
    ])("restores the previous release at once when the new one %s", async (_, services, why) => {
      const stack = newStack(host());
      const first = await stack.applied(good);
      const failed = await stack.refused("UNHEALTHY", { services, manifest: patient });
      expect(failed).toMatchObject({
        exitCode: 1,
        result: "failed",
        running_sha: first.sha,
        detail: expect.stringContaining(why),
      });
      expect(failed.detail).toContain(`${first.sha.slice(0, 12)} was restored`);
      expect(failed.stderr).toContain("last words");
      expect([Object.keys(await stack.ids(true)), await stack.exec("app", "echo $V")]).toEqual([["app"], "good"]);
    });

    test("comes at the timeout for a check that never passes, and names what Compose cannot start", async () => {
      const stack = newStack(host());
      await stack.applied(good);
      const slow = { app: service({ healthcheck: healthcheck("false", { interval: "1h" }) }) };
      expect(
        (await stack.refused("UNHEALTHY", { services: slow, manifest: { healthy_timeout_s: 1 } })).detail,
      ).toContain("Not healthy in time");
      expect(
        (await stack.refused("START_FAILED", { services: { app: service({ init: false, command: ["absent"] }) } }))
          .detail,
      ).toContain("absent");
      expect(await stack.exec("app", "echo $V")).toBe("good");
    });
  },
  withOneOfClassic("26"),
);

onOneOfCompose("newest", "a deploy", (host) => {
  test("counts every replica, and removes the services of a profile that was switched off", async () => {
    const stack = newStack(host(), noSnapshots);
    const services = {
      app: service({ deploy: { replicas: 2 } }),
      none: service({ deploy: { replicas: 0 } }),
      extra: service({ profiles: ["more"] }),
    };
    expect((await stack.applied({ services, manifest: { profiles: ["more"] } })).containers).toHaveLength(3);
    expect((await stack.applied({ services })).containers.map((container) => container.service)).toEqual([
      "app",
      "app",
    ]);
    await host().docker(["rm", "-f", stack.container("app", 2)]);
    expect(await stack.status()).toMatchObject({ state: "unhealthy", detail: "app has 1 of 2 containers." });
  });

  test("runs a job once per bundle, before anything is replaced, and stops at one that fails", async () => {
    const stack = newStack(host(), noSnapshots);
    const project = (
      v,
      then = "true",
      { secret = "one", app = service({ environment: { V: v, S: "${S}" } }), manifest = {} } = {},
    ) => ({
      services: {
        db: service({ healthcheck: healthcheck("true") }),
        migrate: {
          ...counted(v, then),
          environment: { S: "${S}" },
          depends_on: { db: { condition: "service_healthy" } },
        },
        app: { ...app, depends_on: { migrate: { condition: "service_completed_successfully" } } },
      },
      manifest: { jobs: ["migrate"], ...manifest },
      secrets: { S: `secret-${secret}` },
    });
    await stack.applied(project("1"));
    await stack.applied(project("1", "true", { secret: "two" }));
    const before = await stack.ids();
    expect((await stack.refused("JOB_FAILED", project("2", "echo no such table; exit 9"))).stderr).toContain(
      "no such table",
    );
    expect(
      (await stack.refused("JOB_FAILED", project("3", "sleep 3600", { manifest: { job_timeout_s: 2 } }))).detail,
    ).toContain("within 2 s");
    expect(changed(before, await stack.ids())).toEqual([]);

    await stack.refused("UNHEALTHY", project("4", "true", { app: shell("exit 1"), manifest: patient }));
    await host().docker(["rm", "-f", stack.container("app")]);
    expect((await stack.tick()).exitCode).toBe(0);
    expect([stack.read("data/log/runs"), await stack.exec("app", "echo $V $S")]).toEqual([
      "1\n2\n3\n4\n",
      "1 secret-two",
    ]);
  });

  test("runs a job against a database that gains a health check, and never beside its renamed self", async () => {
    const stack = newStack(host(), noSnapshots);
    const db = counted("up", "trap 'echo down >> /log/runs; exit' TERM; sleep 3600 & wait");
    const migrating = (name: string) => ({
      services: {
        [name]: { ...db, healthcheck: healthcheck("true") },
        migrate: service({ command: ["true"], depends_on: { [name]: { condition: "service_healthy" } } }),
      },
      manifest: { jobs: ["migrate"] },
    });
    await stack.applied({ services: { db } });
    await stack.applied(migrating("db"));
    await stack.applied(migrating("postgres"));
    expect(stack.read("data/log/runs")).toBe("up\ndown\nup\ndown\nup\n");
  });

  test("never has a job's dependency take over the data of a dropped service that still runs", async () => {
    const stack = newStack(host(), noSnapshots);
    const db = counted("up", "trap 'echo down >> /log/runs; exit' TERM; touch /up; sleep 3600 & wait");
    await stack.applied({ services: { old: db, db: service() } });
    await stack.applied({
      services: {
        db: { ...db, healthcheck: healthcheck("test -e /up", { retries: 100 }) },
        migrate: service({ command: ["true"], depends_on: { db: { condition: "service_healthy" } } }),
      },
      manifest: { jobs: ["migrate"] },
    });
    expect(stack.read("data/log/runs")).toBe("up\ndown\nup\n");
  });

  test("runs a job against the new definition of what it depends on, and undoes that if it fails", async () => {
    const stack = newStack(host(), noSnapshots);
    const project = (v, then = "true") => ({
      services: {
        db: counted(`db${v}`, "touch /up; exec sleep 3600"),
        migrate: { ...counted(`job${v}`, then), depends_on: { db: { condition: "service_healthy" } } },
        app: service({ environment: { V: v } }),
      },
      manifest: { jobs: ["migrate"] },
    });
    const checked = ({ services, manifest }) => ({
      services: { ...services, db: { ...services.db, healthcheck: healthcheck("test -e /up", { retries: 100 }) } },
      manifest,
    });
    await stack.applied(checked(project("1")));
    await stack.applied(checked(project("2")));
    const before = await stack.ids();
    await stack.refused("JOB_FAILED", checked(project("3", "exit 9")));
    expect(stack.read("data/log/runs").trim().split("\n")).toEqual([
      "db1",
      "job1",
      "db2",
      "job2",
      "db3",
      "job3",
      "db2",
    ]);
    expect(changed(before, await stack.ids())).toEqual(["db"]);
  });

  test("takes a one-shot that exited 0 as complete, and never runs it again for that bundle", async () => {
    const stack = newStack(host(), noSnapshots);
    const project = (secret, app = service({ environment: { S: "${S}" } })) => ({
      services: {
        seed: counted("seed"),
        init: counted("init"),
        app: { ...app, depends_on: { init: { condition: "service_completed_successfully" } } },
      },
      manifest: { settle_s: 3 },
      secrets: { S: `secret-${secret}` },
    });
    const runs = () => stack.read("data/log/runs").trim().split("\n").sort();
    await stack.applied(project("one"));
    await stack.applied(project("two"));
    await host().docker(["stop", stack.container("app")]);
    expect((await stack.tick()).exitCode).toBe(0);
    expect([runs(), (await stack.status()).state]).toEqual([["init", "seed"], "healthy"]);

    await stack.refused("UNHEALTHY", project("two", service({ healthcheck: healthcheck("false") })));
    expect(runs()).toEqual(["init", "init", "seed", "seed"]);
  });
});
