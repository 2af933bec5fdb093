import { chmodSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { isolatedEnv } from "../../lab/cli.ts";
import { program, siblingOf } from "../../lab/components.mjs";
import { startSshServer } from "../../lab/git.ts";
import { describeWith, type Hub, must, run, startHub, tempDir, tugd, writeFiles } from "../../lab/index.ts";

let hub: Hub;
beforeAll(async () => {
  hub = await startHub();
});
afterAll(() => hub.stop());

test("an invite's line enrols a host, which `node list` shows as pending until `node approve`", async () => {
  const { public_key } = await hub.ok(["keygen"]);
  const { stdout: line } = await hub.tugd("node invite --env default --label role=web --count 1 --timer".split(" "));
  const env = isolatedEnv(tempDir());

  const { node_id, pending } = (await tugd(["enroll", "--json"], { env, input: line })).json();

  expect(line).toMatch(/^kit=.* sh -s -- --timer\n$/);
  expect(pending).toBe(true);
  expect(readFileSync(env.TUGD_CONFIG, "utf8")).toContain(public_key);
  expect(await tugd(["tick"], { env })).toMatchObject({
    exitCode: 75,
    stderr: expect.stringContaining(`approve ${node_id}`),
  });
  const { checks } = (await tugd(["doctor", "--json"], { env })).json();
  expect(JSON.stringify(checks.find(({ name }) => name === "vault"))).toContain(`tugd node approve ${node_id}`);
  expect((await hub.tugd(["node", "list"])).stdout).toMatch(new RegExp(`${node_id} +default +pending .*role=web`));
  expect((await tugd(["enroll"], { input: line })).stderr).toContain("is used up");

  await hub.ok(["node", "approve", node_id]);
  await tugd(["tick"], { env });

  expect(await hub.ok(["node", "list"])).toMatchObject({ nodes: [{ node_id, state: "online" }], pending: [] });
  const [{ id }] = (await hub.ok(["node", "invite", "list"])).invites;
  await hub.ok(["node", "invite", "revoke", id]);
  expect((await hub.tugd(["node", "invite", "list"])).stdout).toMatch(/revoked +1 of 1/);
  expect(await run(["sh"], { input: line })).toMatchObject({
    exitCode: 1,
    stdout: "",
    stderr: expect.stringMatching(new RegExp(`The invite ${id} was revoked.*Make another.*\n# HTTP 401`)),
  });
});

test("a line that brings no key for upgrades says so", async () => {
  const { stderr } = await hub.tugd("node add web-1 --env default".split(" "), { env: { HOME: tempDir() } });
  expect(stderr).toContain("after `tugd keygen`");
});

describeWith(["ssh"], "node add --ssh", () => {
  test("runs the line there, with the grant in the arguments of neither ssh nor curl, and fails as the line does", async () => {
    const dir = tempDir();
    const read = (name: string) => readFileSync(join(dir, name), "utf8");
    const server = await startSshServer(`PATH=${dir}:/usr/bin:/bin sh`);
    onTestFinished(() => server.stop());
    await must([siblingOf("ssh", "ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", join(dir, "key")]);
    server.allow(read("key.pub"));
    writeFiles(dir, {
      known: server.knownHosts(),
      ssh: `#!/bin/sh\necho "$@" >>${dir}/arguments\nexec ${program("ssh")} -F none -i ${dir}/key -o UserKnownHostsFile=${dir}/known -o BatchMode=yes "$@"`,
      // In place of the kit, which would install tugd on this machine.
      curl: `#!/bin/sh\ncd ${dir}; cat >header; echo "$@" >>arguments; cat kit; printf '\\n# HTTP 200'`,
      kit: 'echo "ran with $*"',
    });
    for (const name of ["ssh", "curl"]) chmodSync(join(dir, name), 0o755);
    const add = (to = `ssh://root@127.0.0.1:${server.port}`) =>
      hub.tugd(["node", "add", "web-1", "--env", "default", `--ssh=${to}`, "--install-docker", "--json"], {
        // A process of its own, for ssh writes to its stderr.
        env: { PATH: `${dir}:${process.env.PATH}`, NODE_NO_WARNINGS: "1" },
      });

    const done = await add();

    const [joinString] = /tugd1\.\S+/.exec(read("header"));
    expect(done).toMatchObject({ exitCode: 0, stderr: expect.stringContaining("ran with --install-docker") });
    expect(done.json()).toMatchObject({ node_id: "web-1", installed: true });
    expect(read("arguments")).toContain("sudo -n");
    expect(read("arguments") + done.output).not.toContain(joinString.slice(-60));
    writeFiles(dir, { kit: "exit 3" });
    expect(await add()).toMatchObject({ exitCode: 1, output: expect.stringContaining("exited 3") });
    expect((await add("-V")).exitCode).toBe(2);
  });
});
