import { existsSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { describeWith, image, startHub, succeeded, tempDir, writeFiles } from "../../lab/index.ts";
import { startOtherAuthority, TOKEN } from "../placement/other-authority.ts";
import { idle, personAtHost, quick } from "./by-hand.ts";

describeWith(["engine"], "adoption and release", () => {
  const { host, me } = personAtHost();
  const byService = (services, field) => Object.fromEntries(services.map((entry) => [entry.service, entry[field]]));

  test("names the projects that there are when one is not found, and leaves no trace of it", async () => {
    const result = await host.tugd(["adopt", "nothing"]);
    expect(result.exitCode).toBe(1);
    expect(result.stderr).toContain("STACK_UNKNOWN");
    expect(existsSync(me.stackDir("nothing"))).toBe(false);
    expect((await host.tugd(["handoff", "release", "nothing"])).stderr).toContain("STACK_UNKNOWN");
  });

  test("makes a container again as it was, and on its anonymous volume, when the project's files are gone", async () => {
    const dir = tempDir({
      "compose.yaml": `services:
  app:
    image: ${image}
    init: true
    entrypoint: [sh, -c]
    command: ['echo $$HOME; exec sleep 3000']
    environment: {TEXT: "a=$$b\\n c", EMPTY: ""}
    labels: {team: shop}
    hostname: app.example
    working_dir: /tmp
    user: "0:7"
    restart: on-failure:3
    ports: ["127.0.0.1:8081:80", "8053:53/udp"]
    volumes: [/anonymous, "named:/named:ro", {type: tmpfs, target: /scratch, tmpfs: {size: 1048576}}]
    tmpfs: ["/run:size=1m"]
    networks: {back: {aliases: [api]}}
    extra_hosts: ["other:127.0.0.9"]
    cap_drop: [NET_RAW]
    mem_limit: 64m
    ulimits: {nofile: {soft: 512, hard: 1024}}
    sysctls: {net.core.somaxconn: 512}
    logging: {options: {max-size: 1m}}
    stop_grace_period: 3s
    healthcheck: {test: "true", interval: 500ms, retries: 5}
volumes: {named: }
networks: {back: }
`,
    });
    await me.up(dir, "gone");
    await me.sh("gone-app-1", "echo kept > /anonymous/rows");
    const settings = async () => {
      const { Config, HostConfig, Mounts, NetworkSettings } = await me.inspect("gone-app-1");
      const { Binds, Mounts: _, ...limits } = HostConfig;
      const mounts = Mounts.map(({ Destination, Source, RW }) => `${Destination} ${Source} ${RW}`).sort();
      const aliased = NetworkSettings.Networks.gone_back.Aliases.includes("api");
      return { ...Config, Env: Config.Env.sort(), Labels: Config.Labels.team, Volumes: null, limits, mounts, aliased };
    };
    const before = await settings();
    rmSync(dir, { recursive: true });

    expect((await me.ok("adopt", "gone")).services).toMatchObject([{ definition: "gone" }]);
    await host.docker(["rm", "-f", "gone-app-1"]);
    await me.ok("tick");
    expect(await settings()).toEqual(before);
    expect(await me.sh("gone-app-1", "cat /anonymous/rows")).toBe("kept");
    await me.ok("remove", "gone");
  });

  test("keeps a container whose secrets `init` has moved out since it was started", async () => {
    const dir = tempDir({
      "compose.yaml": `name: moved\nservices:\n  db: ${idle('env_file: db.env, environment: {P: "${DBPASS}"}')}\n`,
      ".env": "DBPASS='one $1'\n",
      "db.env": "API_TOKEN=two\n",
      ...quick,
    });
    await me.up(dir, "moved");
    const id = await me.idOf("moved-db-1");
    await me.ok("init", dir, "--yes");
    expect((await me.ok("adopt", "moved")).services).toMatchObject([{ definition: "files" }]);
    await me.ok("apply", dir);
    expect(await me.idOf("moved-db-1")).toBe(id);
    await me.ok("remove", "moved");
  });

  test("trusts what runs over files that changed, and over variables that came from a shell", async () => {
    const services = (word) =>
      `services:\n  edited: ${idle(`environment: {WORD: ${word}}`)}\n  shell: ${idle('environment: {WORD: "${WORD}"}')}\n  renamed: ${idle('volumes: ["rows:/rows"]')}\n  same: ${idle()}\n`;
    const dir = tempDir({ "compose.yaml": `${services("old")}volumes: {rows: }` });
    await me.up(dir, "drift", { WORD: "typed" });
    writeFiles(dir, { "compose.yaml": `${services("new")}  added: ${idle()}\nvolumes: {rows: {name: elsewhere}}` });

    const adopted = await me.ok("adopt", "drift");
    expect(byService(adopted.services, "definition")).toEqual({
      edited: "changed",
      shell: "changed",
      renamed: "changed",
      same: "files",
    });
    const same = await me.idOf("drift-same-1");
    await host.docker(["rm", "-f", "drift-edited-1", "drift-shell-1", "drift-renamed-1"]);
    await me.ok("tick");
    expect(await me.sh("drift-edited-1", "echo $WORD")).toBe("old");
    expect(await me.sh("drift-shell-1", "echo $WORD")).toBe("typed");
    expect((await me.inspect("drift-renamed-1")).Mounts[0].Name).toBe("drift_rows");
    expect(await me.idOf("drift-same-1")).toBe(same);
    await me.ok("remove", "drift");
  });

  test("gives back untouched what it just adopted, takes it again, and deploys as it foretold", async () => {
    const dir = tempDir({
      ...quick,
      "compose.yaml": `name: rich
services:
  built: {build: image, init: true, command: sleep 3000}
  side: ${idle("", "service:built")}
  plain: ${idle("env_file: plain.env, scale: 2")}
  keyed: ${idle("secrets: [token, typed], configs: [inline]")}
  once: {image: "${image}", network_mode: none, command: sh -c 'echo ran >> /out/log', volumes: ["./out:/out"]}
  off: ${idle("profiles: [never]")}
secrets: {token: {file: token.txt}, typed: {environment: TYPED}}
configs: {inline: {content: "costs $$5"}}
`,
      "image/Dockerfile": `FROM ${image}\n`,
      "plain.env": "ON=no\nMODE=0755\n",
      "token.txt": "t0ken-value",
      ".env": "TYPED=typed-value\n",
      ".tugdignore": "out\n",
    });
    await me.up(dir, "rich");
    await host.docker(["wait", "rich-once-1"]);
    const started = await host.containerIds("rich");
    const { services, receipt, notes } = await me.ok("adopt", "rich");
    expect(notes.flatMap((note) => /^(\S+) is taken from the files/.exec(note)?.[1] ?? [])).toEqual([
      "configs.inline",
      "secrets.typed",
    ]);
    expect(new Set(Object.values(byService(services, "definition")))).toEqual(new Set(["files"]));
    await me.ok("tick");
    expect(await host.docker(["inspect", "-f", "{{.RestartCount}} {{.State.Status}}", "rich-once-1"])).toBe("0 exited");

    const { compose_file } = await me.ok("handoff", "release", "rich");
    await me.compose("/", ["-f", compose_file, "up", "-d"]);
    await host.docker(["wait", "rich-once-1"]);
    expect(await host.containerIds("rich")).toEqual(started);
    expect((await me.ok("adopt", "rich")).receipt.release_id).toBe(receipt.release_id);
    expect(existsSync(compose_file)).toBe(false);
    expect(existsSync(join(me.stackDir("rich"), "receipts/release.json"))).toBe(false);

    await host.docker(["rm", "-f", "rich-keyed-1"]);
    await me.ok("tick");
    expect(await me.sh("rich-keyed-1", "cat /run/secrets/token /run/secrets/typed /inline")).toBe(
      "t0ken-valuetyped-valuecosts $5",
    );

    await me.ok("apply", dir);
    const now = await host.docker(["ps", "-aq", "--no-trunc"]);
    const kept = services.map(({ service, containers }) => ({
      service,
      fate: now.includes(containers[0].id) ? "keep" : "recreate",
    }));
    expect(byService(kept, "fate")).toEqual(byService(services, "next_deploy"));
    await me.ok("remove", "rich");
  });

  test("keeps a seccomp profile and a config when their files are gone, also once it has let go", async () => {
    const forbidden = {
      defaultAction: "SCMP_ACT_ALLOW",
      syscalls: [{ names: ["mkdir", "mkdirat"], action: "SCMP_ACT_ERRNO" }],
    };
    const app = idle('security_opt: ["seccomp=./profile.json"], configs: [conf]');
    const dir = tempDir({
      "compose.yaml": `services:\n  app: ${app}\nconfigs: {conf: {file: app.conf}}`,
      "profile.json": JSON.stringify(forbidden),
      "app.conf": "as it ran",
    });
    await me.up(dir, "strict");
    await me.ok("adopt", "strict");
    rmSync(dir, { recursive: true });
    const seen = () => me.sh("strict-app-1", "mkdir /x 2>/dev/null || cat /conf");
    await host.docker(["rm", "-f", "strict-app-1"]);
    await me.ok("tick");
    expect(await seen()).toBe("as it ran");

    const { compose_file } = await me.ok("handoff", "release", "strict");
    await me.compose("/", ["-f", compose_file, "up", "-d", "--force-recreate"]);
    expect(await seen()).toBe("as it ran");
    await me.compose("/", ["-f", compose_file, "down"]);
  });

  test("leaves stopped what was stopped while the stack was released", async () => {
    await me.ok("apply", tempDir({ ...quick, "compose.yaml": `name: half\nservices: {a: ${idle()}, b: ${idle()}}` }));
    await me.ok("handoff", "release", "half");
    await host.docker(["stop", "half-b-1"]);
    await me.ok("adopt", "half");
    await me.ok("tick");
    expect((await me.inspect("half-b-1")).State.Status).toBe("exited");
    await me.ok("remove", "half");
  });

  test("leaves a released stack alone when its journal is lost, and adopts it again after changes by hand", async () => {
    const app = idle('environment: {BY: tugd}, volumes: ["./data:/data", "./conf:/conf:ro"]');
    const dir = tempDir({ ...quick, conf: "conf", "compose.yaml": `name: again\nservices:\n  app: ${app}` });
    await me.ok("apply", dir);
    await me.sh("again-app-1", "echo rows > /data/rows");
    const { compose_file } = await me.ok("handoff", "release", "again");
    rmSync(join(me.stackDir("again"), "state.json"));
    expect((await host.tugd(["apply", dir])).stderr).toContain("STACK_NOT_OWNED");

    writeFileSync(compose_file, readFileSync(compose_file, "utf8").replace('BY: "tugd"', 'BY: "hand"'));
    await me.compose("/", ["-f", compose_file, "up", "-d"]);
    expect((await me.ok("adopt", "again")).services).toMatchObject([{ definition: "files" }]);
    await host.docker(["rm", "-f", "again-app-1"]);
    await me.ok("tick", "--prune");
    expect(await me.sh("again-app-1", "echo $BY $(cat /data/rows /conf)")).toBe("hand rows conf");
    await me.ok("remove", "again");
  });

  test("moves a released stack's mounts under its running containers, and it then needs no state folder", async () => {
    const app = idle('volumes: ["./data:/data", "./conf:/conf:ro"], configs: [inline]');
    const compose = `name: free\nservices:\n  app: ${app}\nconfigs: {inline: {content: text}}`;
    const dir = tempDir({ ...quick, "conf/a": "conf", "compose.yaml": compose });
    await me.ok("apply", dir);
    await me.sh("free-app-1", "printf 1 > /data/rows");
    const before = await host.containerIds("free");
    const release = (output) =>
      host.tugd(["handoff", "release", "free", "--output", output, "--move-mounts", "--json"]);
    expect((await release(tempDir({ "mounts/data/": "" }))).stderr).toMatch(/HANDOFF_REFUSED.*already exists/);

    const output = tempDir();
    await me.ok("handoff", "release", "free");
    expect((await release(output)).stderr).toMatch(/HANDOFF_REFUSED.*not moved/);
    await me.ok("adopt", "free");
    const released = await release(output);
    expect((await release(output)).stdout).toBe(released.stdout);
    expect([released.exitCode, await host.containerIds("free")], released.output).toEqual([0, before]);
    expect(released.stderr).toContain("recreates free-app-1");
    expect(statSync(join(output, "mounts")).mode & 0o777).toBe(0o700);
    await me.sh("free-app-1", "printf 2 >> /data/rows");
    await host.docker(["restart", "free-app-1"]);
    await me.sh("free-app-1", "printf 3 >> /data/rows");

    rmSync(me.stackDir("free"), { recursive: true });
    await me.compose(output, ["up", "-d"]);
    expect(await me.sh("free-app-1", "cat /data/rows /conf/a /inline")).toBe("123conftext");
    expect(existsSync(me.stackDir("free"))).toBe(false);
    await me.compose(output, ["down"]);
  });

  test("releases a placed stack only once the authority says that it has left the plan", async () => {
    const authority = await startOtherAuthority();
    const dir = tempDir({ token: TOKEN });
    const placement = { coordinator_url: authority.url, token_file: join(dir, "token") };
    writeFiles(dir, { "agent.yaml": JSON.stringify({ node_id: "a", placement }) });
    const node = ["--config", join(dir, "agent.yaml"), "--state-dir", join(dir, "state")];
    try {
      authority.owners = { placed: "a" };
      await me.ok(
        "apply",
        tempDir({ ...quick, "compose.yaml": `name: placed\nservices:\n  app: ${idle("restart: always")}` }),
        ...node,
      );
      const running = await host.containerIds("placed");
      const release = () => host.tugd(["handoff", "release", "placed", "--json", ...node]);
      expect((await release()).stderr).toMatch(/HANDOFF_REFUSED: placed is placed/);
      Object.assign(authority, { owners: {}, faults: { list: "down" } });
      expect((await release()).exitCode).toBe(75);

      authority.faults = {};
      const released = succeeded(await release(), "release");
      expect(released.stderr).toContain('restart policy "no"');
      expect(released.json()).toMatchObject({ installation_id: "a/placed", adoption_receipt_digest: null });
      await me.compose("/", ["-f", released.json().compose_file, "up", "-d"]);
      expect(await host.containerIds("placed")).toEqual(running);
    } finally {
      authority.close();
    }
  });

  test("works with a hub, which shows a released stack and does not take it back unasked", async () => {
    const hub = await startHub();
    try {
      const files = (version) => ({
        ...quick,
        "compose.yaml": `name: blog\nservices:\n  web: ${idle(`environment: {V: "${version}"}, volumes: ["./data:/data"]`)}`,
      });
      const publish = (version, ...flags) =>
        hub.tugd(["publish", tempDir(files(version)), "--env", "default", ...flags]);
      await me.up(tempDir(files(1)), "blog");
      await me.sh("blog-web-1", "echo rows > /data/rows");
      await hub.enrol(host, "n1");
      succeeded(await publish(2), "publish");
      expect((await host.tugd(["tick"])).output).toMatch(/STACK_NOT_OWNED.*tugd adopt blog/s);
      await me.ok("adopt", "blog");
      await me.ok("tick");
      expect(await me.sh("blog-web-1", "echo $V $(cat /data/rows)")).toBe("2 rows");
      await hub.ok(["rollback", "blog", "--env", "default"]);
      await me.ok("tick");
      expect(await me.sh("blog-web-1", "echo $V $(cat /data/rows)")).toBe("1 rows");
      // What was adopted has no bundle that a refresh could render.
      await hub.ok(["refresh", "blog", "--env", "default"]);
      await me.ok("tick");
      expect((await hub.tugd(["fleet"])).stdout).toMatch(/blog.*healthy/);
      expect(await me.sh("blog-web-1", "echo $V $(cat /data/rows)")).toBe("1 rows");

      await me.ok("handoff", "release", "blog");
      await me.ok("tick");
      const released = await host.containerIds("blog");
      expect((await hub.tugd(["fleet"])).stdout).toMatch(/blog.*released/);
      expect((await publish(3)).output).toContain("tugd adopt");
      await hub.tugd(["down", "blog", "--env", "default", "--node", "n1", "--yes"]);
      await me.ok("tick");
      expect(await host.containerIds("blog")).toEqual(released);

      await me.ok("adopt", "blog");
      await me.ok("tick");
      succeeded(await publish(4, "--node", "n1"), "publish");
      await me.ok("tick");
      expect(await me.sh("blog-web-1", "echo $V $(cat /data/rows)")).toBe("4 rows");
    } finally {
      await hub.stop();
    }
  });
});
