import { copyFileSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { goEnv } from "../../lab/engine.mjs";
import { describeWith, image, oneOf, program, succeeded, tempDir, tugdPath } from "../../lab/index.ts";
import { idle, personAtHost, quick } from "./by-hand.ts";

const PROVIDER =
  'terraform {\n  required_providers {\n    docker = { source = "registry.terraform.io/hashicorp/docker" }\n  }\n}\n';
const lasting = (name) => `
resource "docker_volume" "data" {
  for_each = toset(["rows", "odd \\"$\${key}"])
  name     = "${name}_\${md5(each.key)}"
}
resource "docker_network" "back" {
  name = "${name}_back"
}
resource "docker_volume" "unrelated" {
  name = "${name}_unrelated"
}
`;
const container = (name) => `
resource "docker_container" "web" {
  name         = "${name}-old"
  image        = "${image}"
  init         = true
  command      = ["sleep", "3000"]
  env          = ["OWNER=terraform"]
  network_mode = docker_network.back.name
  volumes {
    volume_name    = docker_volume.data["rows"].name
    container_path = "/data"
  }
  lifecycle {
    ignore_changes = [image]
  }
}
`;

describeWith(["engine", "terraform", "opentofu", "docker-provider"], "a volume with data", () => {
  const { host, me } = personAtHost();

  /** A root module, and a shell in it whose `terraform`, `tofu` and `tugd` are the real ones, with no registry. */
  function workspace(tool) {
    const bin = tempDir({
      tugd: { mode: 0o755, content: `#!/bin/sh\nexec "${process.execPath}" "${tugdPath}" "$@"\n` },
      [tool]: { mode: 0o755, content: `#!/bin/sh\necho yes | "${program(tool)}" "$@"\n` },
      "cli.tfrc": `provider_installation {\n  filesystem_mirror { path = "${program("docker-provider")}" }\n}\n`,
    });
    const dir = tempDir({ "provider.tf": PROVIDER, "main.tf": lasting(tool) + container(tool) });
    const env = { PATH: `${bin}:${host.env.PATH}`, TF_CLI_CONFIG_FILE: join(bin, "cli.tfrc"), CHECKPOINT_DISABLE: "1" };
    const attempt = (script) => host.exec(["sh", "-ec", script], { cwd: dir, env: { ...env, ...goEnv() } });
    return { dir, attempt, sh: async (script) => succeeded(await attempt(script), script).output };
  }

  test.each(oneOf(["terraform", "tofu"], "terraform"))(
    "goes from %s to tugd and back by the generated commands",
    async (tool) => {
      const { dir, sh, attempt } = workspace(tool);
      await sh(`${tool} init && ${tool} apply && ${tool} show -json > state.json`);
      await me.sh(`${tool}-old`, "echo first > /data/rows");
      const volume = (await me.inspect(`${tool}-old`)).Mounts[0].Name;
      const inventory = (...addresses) =>
        sh(
          `tugd handoff inventory --stack ${tool} --state-json state.json --destination inventory.json ${addresses.map((a) => `--address '${a}'`).join(" ")}`,
        );
      const folder = join(dir, "it's a handoff");
      const prepare = `tugd handoff prepare --inventory inventory.json --destination "${folder}" --program ${tool} --allow-unrelated`;

      await inventory('docker_volume.data["rows"]');
      expect((await attempt(prepare)).stderr).toContain("forgotten whole");
      await inventory("docker_volume.data", "docker_network.back", "docker_container.web");
      await sh(prepare);
      const [, release, takeOver, giveBack, importAgain, containers, zeroChange, seal] = readFileSync(
        join(folder, "commands.txt"),
        "utf8",
      ).split(/\n\n(?=## )/);
      const configure = (text) => writeFileSync(join(dir, "main.tf"), text);
      const [refresh, forget] = release.split(/^# Take .*$/m);

      await sh(refresh);
      configure(lasting(tool).slice(lasting(tool).lastIndexOf("resource")));
      await sh(forget);
      expect(await sh(`${tool} state list`)).toBe("docker_volume.unrelated\n");

      const old = await me.idOf(`${tool}-old`);
      expect(await sh(takeOver)).toMatch(/web .* replaced: Compose cannot own/);
      await host.docker(["kill", old]);
      await me.ok("tick");
      expect(await host.docker(["ps", "-q", "--no-trunc", "-f", `volume=${volume}`])).toBe(old);

      const stack = (web) =>
        tempDir({
          ...quick,
          "compose.yaml": `name: ${tool}\nservices:\n  web: ${web}\nvolumes: {data: {external: true, name: ${volume}}}`,
        });
      const good = idle('volumes: ["data:/data"]');
      expect((await host.tugd(["apply", stack(good.replace("sleep 3000", "sh -c false"))])).stderr).toContain(
        "was restored",
      );
      expect(await me.sh(`${tool}-old`, "echo $OWNER $(cat /data/rows)")).toBe("terraform first");
      await me.ok("apply", stack(good));
      expect(await host.docker(["ps", "-a", "--format", "{{.Names}}", "-f", `volume=${volume}`])).toBe(`${tool}-web-1`);
      await me.sh(`${tool}-web-1`, "echo second >> /data/rows");

      await sh(giveBack);
      configure(lasting(tool));
      await sh(importAgain);
      configure(lasting(tool) + container(tool));
      await sh(containers);
      await sh(zeroChange);
      await sh(seal);
      expect(await me.sh(`${tool}-old`, "cat /data/rows")).toBe("first\nsecond");
      expect(JSON.parse(readFileSync(join(folder, "transition.receipt.json"), "utf8"))).toMatchObject({
        object_count: 4,
        reconciliation_released: true,
      });
      expect(await sh(`${tool} plan -detailed-exitcode -var-file="${folder}/handoff.tfvars.json"`)).toContain(
        "No changes",
      );
      copyFileSync(join(folder, "import-containers.tf.json"), join(dir, "import-containers.tf.json"));
      await sh(`${tool} validate`);
    },
  );
});
