import { symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { image, onHost, writeFiles } from "../../lab/index.ts";
import { newStack, service } from "./fixture.ts";

onHost("a stack in a monorepo", (host) => {
  test("keeps its .env and its data while it begins and ceases to reach outside its folder", async () => {
    const stack = newStack(host());
    writeFiles(dirname(stack.dir), {
      ".git/HEAD": "",
      ".dockerignore": "*\n!src",
      Dockerfile: `FROM ${image}\nCOPY src /src\n`,
      "src/main": "built\n",
      "common/base.yaml": "services: {base: {env_file: base.env, volumes: ['./conf:/conf:ro', './shared:/shared']}}",
      "common/base.env": "BASE=common\n",
      "common/conf/a": "configured\n",
      "common/shared/seed": "seeded\n",
    });
    const db = service({ env_file: ".env", volumes: ["./pg:/pg", "./seeded:/seeded", "./.env:/env:ro"] });
    const own = {
      manifest: { data: ["./pg"] },
      files: { ".env": "A=${S}\n", "seeded/a": "a\n" },
      secrets: { S: "s3cret" },
    };
    await stack.applied({ services: { db }, ...own });
    await stack.exec("db", "echo rows > /pg/table");
    const before = await stack.ids();

    const app = service({
      ...{ image: undefined, build: "..", extends: { file: "../common/base.yaml", service: "base" } },
      volumes: ["./link/a:/linked:ro"],
    });
    const args = stack.write({ services: { db, app }, ...own });
    symlinkSync("../common/conf", join(stack.dir, "link"));
    const result = await stack.tugd(args);
    expect(result.exitCode, result.output).toBe(0);
    const seen = await stack.exec("app", "echo $BASE $(cat /src/main /conf/a /linked /shared/seed)");
    expect(seen).toBe("common built configured configured seeded");
    expect((await stack.ids()).db).toBe(before.db);

    await stack.applied({ services: { db }, ...own }, "--allow-rollback");
    expect(await stack.ids()).toEqual(before);
    expect(await stack.exec("db", "echo $A $(cat /pg/table)")).toBe("s3cret rows");
  });

  test("shows a container that writes to the folder above the same files as one that writes to its own", async () => {
    const stack = newStack(host(), { stateDir: join(newStack(host()).dir, "state") });
    writeFiles(dirname(stack.dir), { ".git/HEAD": "", top: "top\n" });
    const services = { all: service({ volumes: ["..:/repo"] }), one: service({ volumes: ["./out:/out"] }) };
    await stack.applied({ services, files: { "out/seed": "seed\n" } });
    await stack.exec("one", "echo new > /out/new");
    expect(await stack.exec("all", `cd /repo; echo $(cat top ${stack.name}/out/*)`)).toBe("top new seed");
  });
});
