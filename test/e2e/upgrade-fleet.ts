// Hosts under real systemd that the install line has set up, and new versions of tugd for them.
import { createHash } from "node:crypto";
import { chmodSync, cpSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { VERSION } from "../../src/core/version.ts";
import { image, must, projectDir, startHub, startNetwork, tempDir, writeFiles } from "../lab/index.ts";
import { type SystemdHost, startSystemdHost } from "../lab/systemd.ts";
import { builtPackage, unpackedPackage } from "../packaging/tarball.ts";

export const PAGE = "http://127.0.0.1:8080/";

/** Each changes the program's files. */
export const FLAWS = {
  none: () => ({}),
  crashes: () => ({ "dist/tugd.cjs": "throw new Error('a fault at its start');" }),
  hangs: () => ({ "dist/tugd.cjs": "process.on('SIGTERM', () => {}); setInterval(() => {}, 1000);" }),
  "cannot check in": (bundles: Record<string, string>) => ({
    "dist/loop.cjs": bundles["dist/loop.cjs"].replace("/v1/agent/checkin", "/v1/agent/check-in"),
  }),
};

/** The built agent under another version. Unless it is `whole`, its runtime is the host's, which saves packing one. */
export async function packageOf(version: string, { flaw = "none", whole = false } = {}): Promise<string> {
  const dir = tempDir();
  const root = join(dir, "tugd");
  if (whole) await unpackedPackage(root);
  else {
    cpSync(join(projectDir, "systemd"), join(root, "systemd"), { recursive: true });
    cpSync(join(projectDir, "packaging/tarball/tugd"), join(root, "bin/tugd"));
    writeFiles(root, { "runtime/node": '#!/bin/sh\nexec /usr/local/bin/node "$@"\n' });
    for (const path of ["bin/tugd", "runtime/node"]) chmodSync(join(root, path), 0o755);
  }
  const bundles = Object.fromEntries(
    readdirSync(join(projectDir, "dist"))
      .filter((name) => name.endsWith(".cjs") && name !== "hub.cjs")
      .map((name) => `dist/${name}`)
      .map((path) => [path, readFileSync(join(projectDir, path), "utf8").replaceAll(`"${VERSION}"`, `"${version}"`)]),
  );
  const build = createHash("sha256").update(`${version} ${flaw}`).digest("hex");
  const unit = readFileSync(join(root, "systemd/tugd-agent.service"), "utf8");
  writeFiles(root, {
    "manifest.json": JSON.stringify({ version, arch: process.arch, node: process.versions.node, build }),
    "systemd/tugd-agent.service": `${unit}# of ${version}\n`,
    ...bundles,
    ...FLAWS[flaw](bundles),
  });
  await must(["tar", "-I", "gzip -1", "-cf", join(dir, "tugd.tar.gz"), "-C", dir, "tugd"]);
  return join(dir, "tugd.tar.gz");
}

/** `modes` has a node's name and `daemon` or `timer`. Each serves `PAGE`. */
export async function startFleet(modes: Record<string, string>, { deadlineS = 180, steadyS = 1, whole = false } = {}) {
  const network = await startNetwork();
  const names = Object.keys(modes);
  const [hub, ...hosts] = await Promise.all([
    network.addMachine().then((on) => startHub({ on })),
    ...names.map(() => startSystemdHost()),
  ]);
  const nodes: Record<string, SystemdHost> = Object.fromEntries(names.map((name, at) => [name, hosts[at]]));
  const { key_file: key } = await hub.ok(["keygen"]);
  await hub.ok(["env", "add", "prod"]);
  if (whole) await hub.ok(["node", "upgrade", await builtPackage(), "--sign", key]);
  for (const host of hosts) await network.join(host.host);
  await Promise.all(
    names.map(async (name) => {
      await nodes[name].shOk(`
        mkdir -p /etc/tugd /etc/systemd/system/tugd-tick.timer.d
        echo 'upgrade: {deadline_s: ${deadlineS}, steady_s: ${steadyS}}\ninterval_s: 10' >/etc/tugd/agent.yaml
        printf '[Timer]\\nOnUnitInactiveSec=5\\nRandomizedDelaySec=0\\n' >/etc/systemd/system/tugd-tick.timer.d/test.conf`);
      await nodes[name].shOk(`${(await hub.ok(["node", "add", name, "--env", "prod"])).install} --${modes[name]}`);
    }),
  );
  const command = `sh -c "echo served >/tmp/index.html; exec httpd -f -h /tmp"`;
  const web = { image, init: true, command, ports: ["8080:80"], restart: "always" };
  const site = { "compose.yaml": JSON.stringify({ name: "site", services: { web } }), "tugd.yaml": "settle_s: 0" };
  await hub.ok(["publish", tempDir(site), "--env", "prod", "--wait"]);

  const upgradeLine = (file: string, ...more: string[]) => [
    ...["node", "upgrade", file, "--sign", key, "--env", "prod", "--wait"],
    ...more,
  ];
  return {
    hub,
    nodes,
    key,
    upgradeLine,
    upgrade: (file: string, ...more: string[]) => hub.tugd(upgradeLine(file, ...more)),
    /** The version by the node's link, its unit file and the hub's word, once no trial is under way. */
    async versionsOf(name: string) {
      const script = `
        while [ -L /usr/local/lib/tugd/judge ]; do sleep 0.1; done
        tugd --version; sed -n 's/^# of //p' /usr/local/lib/systemd/system/tugd-agent.service`;
      const [link, unit = VERSION] = (await nodes[name].shOk(script)).split("\n");
      const { agent_version } = (await hub.ok(["node", "show", name])).node;
      return [...new Set([link, unit, agent_version])];
    },
    stop: () => Promise.all([...hosts.map(({ host }) => host.stop()), hub.stop(), network.stop()]),
  };
}

export type Fleet = Awaited<ReturnType<typeof startFleet>>;

/** It differs when a container has been replaced or started again. */
export async function containersOn({ host }: SystemdHost) {
  const ids = await host.containerIds("site");
  return Promise.all(ids.map(async (id) => [id, (await host.inspect(id)).State.StartedAt]));
}
