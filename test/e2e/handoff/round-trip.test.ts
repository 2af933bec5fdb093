import { existsSync, readFileSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { digestOf } from "../../../src/handoff/documents.ts";
import { describeWith, run, tempDir, until, writeFiles } from "../../lab/index.ts";
import { idle, personAtHost } from "./by-hand.ts";

const PASSWORD = "pl4nted-$ecret";
const project = (version) => ({
  "compose.yaml": `services:
  db: ${idle('environment: {PASSWORD: "${PASSWORD}"}, volumes: ["./data:/data", "named:/named", /anonymous]')}
  web: ${idle(`environment: {VERSION: "${version}"}, depends_on: [db], volumes: ["./site.conf:/site.conf:ro", "./certs:/certs:ro"]`)}
volumes: {named: }
`,
  ".env": `PASSWORD='${PASSWORD}'\n`,
  "site.conf": `conf ${version}`,
  "tugd.yaml": "stack: shop\nsettle_s: 1\n",
});

for (const [engine, compose] of [
  ["20.10", "2.26"],
  ["28", "newest"],
]) {
  describeWith(["engine", `engine-${engine}`], `a hand-started stack (Engine ${engine}, Compose ${compose})`, () => {
    const { host, me } = personAtHost({ engine, compose });
    let dir: string;
    let started: string[];
    let adoption: string;
    let receipt: { compose_file: string };
    const data = () => me.sh("shop-db-1", "cat /data/rows /named/rows /anonymous/rows");
    beforeAll(async () => {
      dir = tempDir({ ...project(1), "data/": "", "certs/key": "private", ".tugdignore": "certs\n" });
      await me.up(dir, "shop");
      await me.sh("shop-db-1", "printf a > /data/rows; printf b > /named/rows; printf c > /anonymous/rows");
      started = await host.containerIds("shop");
    });

    test("is looked at by a dry run, which says what a deploy would recreate and leaves nothing behind", async () => {
      const { services, data: folders } = await me.ok("adopt", "shop", "--dry-run");
      expect(services).toMatchObject([
        { service: "db", definition: "files", next_deploy: "keep" },
        {
          service: "web",
          definition: "files",
          next_deploy: "recreate",
          reason: expect.stringContaining("./site.conf"),
        },
      ]);
      expect(folders).toEqual({ data: join(dir, "data") });
      expect(existsSync(me.stackDir("shop"))).toBe(false);
    });

    test("is not deployed over before it is adopted", async () => {
      const refused = await host.tugd(["apply", dir]);
      expect(refused.exitCode).toBe(1);
      expect(refused.stderr).toMatch(/STACK_NOT_OWNED.*tugd adopt shop/s);
    });

    test("is adopted with the same containers, and its secret stays in the release's files", async () => {
      const result = await host.tugd(["adopt", "shop", "--json"]);
      const { receipt_digest, ...content } = result.json().receipt;
      adoption = receipt_digest;
      expect(receipt_digest).toBe(digestOf(content));
      expect(content.containers.map(({ id }) => id).sort()).toEqual(started);
      expect((await me.ok("adopt", "shop")).already_owned).toBe(true);
      await me.ok("tick");
      expect(await host.containerIds("shop")).toEqual(started);

      expect(result.output).not.toContain("pl4nted");
      const holders = (await run(["grep", "-rl", "pl4nted", host.stateDir])).stdout.trim().split("\n");
      expect(holders.filter((path) => !path.includes("/releases/") || statSync(path).mode & 0o077)).toEqual([]);
      await me.sh("shop-db-1", 'echo "said $PASSWORD" > /proc/1/fd/1');
      await until(async () => (await host.docker(["logs", "shop-db-1"])).includes("said"));
      expect((await host.tugd(["logs", "shop"])).stdout).toContain("said [redacted]");
    });

    test("comes back as it was when the first deploy, made by editing its files, fails", async () => {
      const broken = project(2)["compose.yaml"].replace(/(web: .*)sleep 3000/, "$1sh -c false");
      writeFiles(dir, { "compose.yaml": broken, "site.conf": "broken" });
      const failed = await host.tugd(["apply", dir]);
      expect(failed.stderr).toContain("was restored");
      expect(await me.sh("shop-web-1", "echo $VERSION $(cat /site.conf)")).toBe("1 conf 1");
      expect(await data()).toBe("abc");
    });

    test("is updated from another folder, on its old data, and a stale copy of that data is not put back", async () => {
      const db = await me.idOf("shop-db-1");
      await me.sh("shop-db-1", "printf A > /data/rows");
      await me.ok("apply", tempDir({ ...project(3), "data/rows": "stale", "data/journal": "stale" }));
      expect(await me.sh("shop-db-1", "ls /data")).toBe("rows");
      await me.ok("apply", tempDir(project(4)));
      expect(await me.sh("shop-web-1", "echo $VERSION $(cat /site.conf /certs/key)")).toBe("4 conf 4private");
      expect(await data()).toBe("Abc");
      expect((await me.inspect("shop-db-1")).Mounts.map(({ Source }) => Source)).toContain(join(dir, "data"));
      expect(await me.idOf("shop-db-1")).not.toBe(db);
    });

    test("is released with a receipt, after which tugd keeps its hands off", async () => {
      const before = await host.containerIds("shop");
      receipt = await me.ok("handoff", "release", "shop", "--output", join(tempDir(), "by hand"));
      expect(receipt).toMatchObject({
        installation_id: expect.stringMatching(/shop$/),
        release_id: expect.any(String),
        adoption_receipt_digest: adoption,
        reconciliation_released: true,
      });
      expect(await me.ok("handoff", "release", "shop")).toEqual(receipt);
      expect(statSync(receipt.compose_file).mode & 0o777).toBe(0o600);
      for (const args of [
        ["apply", dir],
        ["remove", "shop"],
      ])
        expect((await host.tugd(args)).stderr).toContain("STACK_NOT_OWNED");
      await host.docker(["stop", "shop-web-1"]);
      await me.ok("tick", "--prune");
      expect(await host.containerIds("shop")).toHaveLength(1);

      await me.compose("/", ["-f", receipt.compose_file, "up", "-d"]);
      expect(await host.containerIds("shop")).toEqual(before);
    });

    test("runs by hand with its data whole, with tugd's releases and journal gone", async () => {
      for (const part of ["releases", "bundles", "current", "state.json"])
        rmSync(join(me.stackDir("shop"), part), { recursive: true });
      await me.compose("/", ["-f", receipt.compose_file, "up", "-d", "--force-recreate"]);
      expect(await data()).toBe("Abc");
      expect(await me.sh("shop-db-1", "echo $PASSWORD")).toBe(PASSWORD);
      expect(await me.sh("shop-web-1", "cat /site.conf")).toBe("conf 4");
      expect(readFileSync(join(dir, "data/rows"), "utf8")).toBe("A");
    });
  });
}
