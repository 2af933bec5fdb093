import { expect, test } from "vitest";
import { image } from "../../lab/index.ts";
import { changed, newStack, onOneOfCompose, service, shell } from "./fixture.ts";

const networked = { network_mode: undefined, networks: ["net"] };

onOneOfCompose("newest", "a changed definition", (host) => {
  test("of a network arrives after the jobs and keeps the data, and a rollback undoes it", async () => {
    const stack = newStack(host());
    const network = `${stack.name}_net`;
    const project = (mtu, more = {}) => ({
      services: {
        app: service({ ...networked, volumes: ["/anonymous"] }),
        migrate: service({ ...networked, command: ["true"] }),
        apart: service(),
        ...more,
      },
      top: { networks: { net: { driver_opts: { "com.docker.network.driver.mtu": mtu } } } },
      manifest: { jobs: ["migrate"], settle_s: "bad" in more ? 1800 : 0 },
    });
    const seen = () => stack.exec("app", "cat /anonymous/x /sys/class/net/eth0/mtu");
    await stack.applied(project("1400"));
    await stack.exec("app", "printf rows > /anonymous/x");
    const before = await stack.ids();

    await host().docker(["create", "--name", "guest", "--network", network, image, "true"]);
    expect((await stack.refused("CHANGE_BLOCKED", project("1300"))).detail).toContain("guest is on it");
    await host().docker(["rm", "guest"]);
    await stack.refused("JOB_FAILED", project("1300", { migrate: shell("exit 1", networked) }));
    expect(await stack.ids()).toEqual(before);

    expect((await stack.apply(project("1300"), "--dry-run")).output).toContain("the network net is made anew");
    await stack.applied(project("1300"));
    expect([await seen(), changed(before, await stack.ids())]).toEqual(["rows1300", ["app"]]);
    await stack.refused("UNHEALTHY", project("1200", { bad: shell("exit 1") }));
    expect(await seen()).toBe("rows1300");
  });

  test("of a network is rolled back with the anonymous volume that the failed release had dropped", async () => {
    const stack = newStack(host());
    const project = (mtu, services, manifest = {}) => ({
      services: { app: service(networked), ...services },
      top: { networks: { net: { driver_opts: { "com.docker.network.driver.mtu": mtu } } } },
      manifest,
    });
    // A volume that a service gains later is named by the engine, and known only by its container.
    await stack.applied(project("1400", { db: service() }));
    await stack.applied(project("1400", { db: service({ volumes: ["/anonymous"] }) }));
    await stack.exec("db", "printf rows > /anonymous/x");
    await stack.refused("UNHEALTHY", project("1300", { db: shell("exit 1") }, { settle_s: 1800, data_moved: ["db"] }));
    expect(await stack.exec("db", "cat /anonymous/x")).toBe("rows");
  });

  test("of a seccomp profile arrives, from beside the Compose file that names it", async () => {
    const stack = newStack(host());
    const project = (denied) => ({
      services: {},
      manifest: { allow_privileged: true, compose_files: ["sub/c.yaml"] },
      files: {
        "sub/c.yaml": JSON.stringify({ services: { app: service({ security_opt: ["seccomp=p.json"] }) } }),
        "sub/p.json": JSON.stringify({
          defaultAction: "SCMP_ACT_ALLOW",
          syscalls: [{ names: denied, action: "SCMP_ACT_ERRNO" }],
        }),
      },
    });
    const tryIt = () => stack.exec("app", "mkdir /made && echo made || echo denied");
    await stack.applied(project(["mkdir", "mkdirat"]));
    expect(await tryIt()).toBe("denied");
    await stack.applied(project(["swapon"]));
    expect(await tryIt()).toBe("made");
  });

  test("of a volume is refused while the old volume exists, unless only its labels differ", async () => {
    const stack = newStack(host());
    const project = (size, tier) => ({
      services: { app: service({ volumes: ["store:/store"] }) },
      top: {
        volumes: { store: { labels: { tier }, driver_opts: { type: "tmpfs", device: "tmpfs", o: `size=${size}` } } },
      },
    });
    await stack.applied(project("1m", "a"));
    await stack.exec("app", "echo rows > /store/x");
    await stack.applied(project("1m", "b"));
    expect((await stack.refused("CHANGE_BLOCKED", project("2m", "b"))).detail).toContain(`${stack.name}_store`);
    expect(await stack.exec("app", "cat /store/x")).toBe("rows");

    await stack.tugd(["remove", stack.name]);
    await host().docker(["volume", "rm", `${stack.name}_store`]);
    await stack.applied(project("2m", "b"));
    expect(await stack.exec("app", "grep /store /proc/mounts")).toContain("size=2048k");

    await stack.tugd(["remove", stack.name]);
    await host().docker(["volume", "rm", `${stack.name}_store`]);
    const options = ["type=tmpfs", "device=tmpfs", "o=size=3m"].flatMap((option) => ["--opt", option]);
    await host().docker(["volume", "create", ...options, `${stack.name}_store`]);
    await stack.applied(project("3m", "b"));
    expect(await stack.exec("app", "grep /store /proc/mounts")).toContain("size=3072k");
  });
});
