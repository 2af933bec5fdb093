import { copyFileSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { describeWith, image, projectDir, writeFiles } from "../lab/index.ts";
import { type SystemdHost, startSystemdHost } from "../lab/systemd.ts";
import { buildDeb } from "../packaging/checkout.ts";
import { builtPackage } from "../packaging/tarball.ts";
import { page, stackServing } from "./systemd-stack.ts";

// The tests follow one host through its life, in order.
describeWith(
  ["engine", "mmdebstrap", "lintian", "package"],
  "a host installed with no Node, from the .deb, under real systemd",
  () => {
    let node: SystemdHost;
    const operator = (script: string) =>
      node.shOk(`set -e; export TUGD_TOKEN=$(cat /var/lib/tugd-hub/admin.token); ${script}`);

    async function publish(text: string) {
      writeFiles(join(node.shared, "site"), stackServing(text));
      await operator("tugd publish /lab/site --env prod --wait");
      expect(await node.host.get(page)).toBe(text);
    }

    beforeAll(async () => {
      node = await startSystemdHost({ node: false });
      await Promise.all([1, 2].map((revision) => buildDeb({ out: node.shared, revision })));
      await node.shOk("dpkg --install /lab/tugd_*-1_*.deb");
    });
    afterAll(() => node.host.stop());

    test("installing starts nothing, and the units are valid", async () => {
      expect(await node.shOk("systemctl list-units --no-legend 'tugd*'")).toBe("");
      expect(await node.shOk("systemd-analyze verify --man=no /usr/lib/systemd/system/tugd* 2>&1")).toBe("");
    });

    test.each(["agent", "tick", "endpoint", "hub"])("tugd-%s is no more exposed than the manual says", async (name) => {
      const manual = readFileSync(join(projectDir, "docs/install.md"), "utf8");
      const stated = new RegExp(`^\\| \`tugd-${name}.service\` .*\\| (\\d\\.\\d) \\|$`, "m").exec(manual)?.[1];
      const [, measured] = /Overall exposure level.*: ([\d.]+)/.exec(
        await node.shOk(`systemd-analyze security tugd-${name}.service`),
      );
      expect(Number(measured)).toBeLessThanOrEqual(Number(stated));
    });

    test("the hub runs as its own user, and the daemon deploys what it publishes", async () => {
      await node.shOk("tugd hub install --public-url http://127.0.0.1:8770");
      expect(await node.property("tugd-hub", "FragmentPath")).toMatch(/^(\/usr)?\/lib\/systemd/);
      await operator(
        "tugd env add prod; tugd node add web-1 --env prod --json | tugd enroll; systemctl enable --now tugd-agent",
      );

      await publish("first");

      expect(await node.shOk(`stat -c %u /proc/${await node.property("tugd-hub", "MainPID")}`)).not.toBe("0");
    });

    test("a reload, and a tick that is started by hand, keep the daemon's and the hub's processes", async () => {
      const pids = await node.property("tugd-agent tugd-hub", "MainPID");
      await node.shOk("systemctl reload tugd-agent tugd-hub && systemctl start tugd-tick");
      await publish("reloaded");
      expect(await node.property("tugd-agent tugd-hub", "MainPID")).toBe(pids);
    });

    test("the daemon sees and can write the folders where projects are adopted from", async () => {
      const folders = "/etc /home /opt /root /srv /tmp /usr/local /usr/src /var/tmp";
      const pid = await node.property("tugd-agent", "MainPID");
      await node.shOk(`set -e; for dir in ${folders}; do touch /proc/${pid}/root$dir/seen; rm $dir/seen; done`);
    });

    test("no unit changes who owns a container's data, whatever group the state folder has", async () => {
      const data = "/var/lib/tugd/stacks/site/data/owned";
      await node.shOk(`install -d -o 999 -g 999 ${data} && chgrp adm /var/lib/tugd`);
      await node.shOk("systemctl restart tugd-agent && systemctl start tugd-tick");
      expect(await node.shOk(`stat -c %u:%g ${data}`)).toBe("999:999");
      expect(await node.shOk("systemctl show --value -p StateDirectory tugd-endpoint")).toBe("");
    });

    test("an upgrade restarts the daemon and no container", async () => {
      const containers = await node.host.containerIds("site");
      const pid = await node.property("tugd-agent", "MainPID");
      // As `tugd hub restore` leaves them.
      await node.shOk("chown root: /var/lib/tugd-hub/*");

      await node.shOk("dpkg --install /lab/tugd_*-2_*.deb");

      expect(await node.property("tugd-agent", "ActiveState")).toBe("active");
      expect(await node.property("tugd-agent", "MainPID")).not.toBe(pid);
      expect(await node.property("tugd-tick.timer", "ActiveState")).toBe("inactive");
      expect(await node.property("tugd-hub", "ActiveState")).toBe("active");
      expect(await node.host.containerIds("site")).toEqual(containers);
    });

    test("the kit gives way to the packaged tugd, and the timer excludes the daemon", async () => {
      await node.shOk("cd /usr/local && mkdir lib/tugd && cp -R /usr/lib/tugd lib/tugd/older");
      await node.shOk("ln -s /usr/local/lib/tugd/older/bin/tugd /usr/local/bin/tugd");
      const { install } = JSON.parse(await operator("tugd node add web-1 --env prod --json"));
      await node.shOk(`${install} --timer`);

      expect(await node.shOk("command -v tugd")).toBe("/usr/bin/tugd");
      expect(await node.property("tugd-agent", "ActiveState")).toBe("inactive");
      await node.shOk("systemctl start tugd-agent");
      expect(await node.property("tugd-tick.timer", "ActiveState")).toBe("inactive");
    });

    test("removing and purging keep the state, the data and the running stack", async () => {
      const containers = await node.host.containerIds("site");
      await node.host.docker(["exec", "--user", "root", containers[0], "sh", "-c", "echo kept >/data/note"]);

      await node.shOk("dpkg --purge tugd");

      expect(await node.shOk("systemctl list-units --no-legend --state=active 'tugd*'")).toBe("");
      expect(await node.shOk("find /etc/systemd -name 'tugd*'")).toBe("");
      expect(await node.host.containerIds("site")).toEqual(containers);
      expect(await node.host.get(page)).toBe("reloaded");
      expect(await node.shOk("find /var/lib/tugd -name note -exec cat {} +")).toBe("kept");
      await node.shOk("test -s /etc/tugd/agent.yaml && test -s /var/lib/tugd-hub/admin.token");
    });

    test("from bare again, the five commands of Getting started end in a healthy stack", async () => {
      await node.host.docker(["rm", "--force", ...(await node.host.containerIds("site"))]);
      await node.shOk(
        "rm -r /etc/tugd /etc/default/tugd-hub /var/lib/tugd/* /var/lib/*/tugd-hub /var/lib/tugd-hub ~/.config",
      );
      const manual = readFileSync(join(projectDir, "docs/getting-started.md"), "utf8");
      const [compose, script] = ["yaml", "sh"].map((kind) => manual.split(`\`\`\`${kind}\n`)[1].split("```")[0]);
      writeFiles(node.shared, { "web/compose.yaml": compose.replace(/image: .*/, `image: ${image}`) });
      copyFileSync(await builtPackage(), join(node.shared, basename(await builtPackage())));
      await node.shOk("cd && cp -R /lab/web /lab/*.tar.gz .");

      const here = script.replace("hub.example.com", "localhost").replaceAll("-x64", `-${process.arch}`);
      const output = await node.shOk(`set -e; cd; ${here}`);

      expect(script.trim().split("\n")).toHaveLength(5);
      expect(await node.host.get(page)).toBe("Hello");
      const [login] = /^echo tugdlogin.*/m.exec(output);
      expect(await node.shOk(`export HOME=$(mktemp -d); ${login} && tugd whoami`)).toMatch(/role +admin/);
      expect(await node.property("tugd-hub tugd-agent", "UnitFileState")).toMatch(/^enabled\s+enabled$/);
    });

    test("a hub install that cannot start leaves the hub as it was, and it needs nothing that was unpacked", async () => {
      await node.shOk("rm -r ~/tugd-*");

      const { exitCode, stderr } = await node.sh("tugd hub install --acme-directory https://127.0.0.1:1/");

      expect(stderr).toContain("Nodes have pinned the hub's own CA at https://localhost");
      expect(exitCode).toBe(1);
      expect(await node.shOk("tugd node list")).toContain("web-1");
    });
  },
);
