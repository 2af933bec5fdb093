import { spawnSync } from "node:child_process";
import { chmodSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import dockerSteps from "../../../src/hub/install/docker.sh?raw";
import steps from "../../../src/hub/install/kit.sh?raw";
import { findProgram } from "../../lab/components.mjs";
import { tempDir } from "../../lab/index.ts";

const release = (ID, VERSION_ID = "", more = "") => `ID=${ID}\nVERSION_ID="${VERSION_ID}"\n${more}`;
const BOOKWORM = release("debian", "12", "VERSION_CODENAME=bookworm\n");
const NOBLE = release("ubuntu", "24.04", "ID_LIKE=debian\nUBUNTU_CODENAME=noble\n");
const OLD_DOCKER = '[ "$1" = version ]';

/** The kit's steps for Docker, on a PATH whose package managers only note what they are asked. */
function kitOn(osRelease: string, { docker = "", candidate = "2.26.1-4", install = false } = {}) {
  const programs = {
    "apt-get": `echo "apt-get $*" >>calls; [ "$1" = update ] || printf '#!/bin/sh\\necho 2.26.1' >docker; chmod +x docker 2>&- || true`,
    "apt-cache": `echo "  Candidate: ${candidate}"`,
    systemctl: "true",
    ...(docker && { docker }),
  };
  const scripts = Object.entries(programs).map(([name, text]) => [name, `#!/bin/sh\n${text}\n`]);
  const dir = tempDir({ "os-release": osRelease, calls: "", ...Object.fromEntries(scripts) });
  for (const [name] of scripts) chmodSync(join(dir, name), 0o755);
  for (const name of ["sh", "sed", "tr", "grep", "timeout", "chmod"]) symlinkSync(findProgram(name), join(dir, name));
  const input = `${steps}\n${dockerSteps}
    set -eu; os_release=os-release scratch=$PWD lacking= install_docker=${install ? 1 : ""}
    check_docker; [ -z "$lacking" ]; set_up_docker`;
  const { status, stderr } = spawnSync(join(dir, "sh"), { input, cwd: dir, env: { PATH: dir }, encoding: "utf8" });
  return { status, stderr, calls: readFileSync(join(dir, "calls"), "utf8") };
}

test.each([
  [
    "Debian 13",
    release("debian", "13"),
    "apt-get install -y --no-remove docker.io docker-cli docker-buildx docker-compose\n",
  ],
  ["Ubuntu 24.04", NOBLE, "apt-get install -y --no-remove docker.io docker-buildx docker-compose-v2\n"],
  ["Debian 12", BOOKWORM, "https://download.docker.com/linux/debian bookworm stable"],
  ["Fedora 42", release("fedora", "42"), "dnf install -y moby-engine docker-cli docker-buildx docker-compose\n"],
  ["Rocky 9", release("rocky", "9.5", 'ID_LIKE="rhel centos fedora"'), "linux/centos/docker-ce.repo"],
  ["Arch", "ID=arch", "pacman -S --needed --noconfirm docker docker-buildx docker-compose\n"],
  ["another distribution", "ID=other", "https://docs.docker.com/engine/install/"],
])("on %s, the kit names the commands for Docker and runs none", (_, osRelease, command) => {
  expect(kitOn(osRelease)).toEqual({ status: 1, stderr: expect.stringContaining(command), calls: "" });
});

test("--install-docker installs the distribution's packages", () => {
  expect(kitOn(release("debian", "13"), { install: true })).toMatchObject({
    status: 0,
    calls: "apt-get update\napt-get install -y --no-remove docker.io docker-cli docker-buildx docker-compose\n",
  });
});

test("--install-docker adds only Compose to an engine that is there, and nothing when both are", () => {
  const { calls } = kitOn(NOBLE, { install: true, docker: OLD_DOCKER, candidate: "1:2.37.1+ds1-0ubuntu2" });

  expect(calls).toBe("apt-get update\napt-get install -y --no-remove --no-install-recommends docker-compose-v2\n");
  expect(kitOn(BOOKWORM, { install: true, docker: "echo 2.30.0" })).toEqual({ status: 0, stderr: "", calls: "" });
});

test("--install-docker installs nothing where the distribution's Compose is too old, and names the way", () => {
  expect(kitOn(BOOKWORM, { install: true, docker: OLD_DOCKER })).toEqual({
    status: 1,
    stderr: expect.stringContaining("apt-get install -y docker-compose-plugin\n"),
    calls: "",
  });
  expect(kitOn(NOBLE, { install: true, candidate: "2.24.6+ds1-0ubuntu2" })).toEqual({
    status: 1,
    stderr: expect.stringContaining("linux/ubuntu noble stable"),
    calls: "apt-get update\n",
  });
});
