import { readdirSync, readFileSync, statSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { z } from "zod";
import { systemDisk as disk } from "../../src/platform/disk.ts";
import { peekStored, readStored, writeStored } from "../../src/platform/stored-file.ts";
import { tempDir } from "../lab/index.ts";

const FORMAT = { version: 2, schema: z.object({ count: z.number() }) };

test("a stored file is private, has its format and reads back", async () => {
  const path = join(tempDir(), "state.json");
  expect(await readStored(disk, path, FORMAT)).toBeUndefined();
  await writeStored(disk, path, FORMAT, { count: 1 });
  expect(await readStored(disk, path, FORMAT)).toEqual({ count: 1 });
  expect(JSON.parse(readFileSync(path, "utf8")).format).toBe(2);
  expect(statSync(path).mode & 0o777).toBe(0o600);
});

test.each(["", "\0\0\0", '{"format":2,"cou', "null", '{"count":1}', '{"format":2,"count":"x"}'])(
  "the damaged file %j is set aside and named, and a look changes nothing",
  async (content) => {
    const dir = tempDir({ "state.json": content, "state.json.damaged-1": "earlier" });
    const path = join(dir, "state.json");
    await expect(peekStored(disk, path, FORMAT)).rejects.toMatchObject({ code: "STATE_DAMAGED" });
    await expect(readStored(disk, path, FORMAT)).rejects.toThrow(`${path}.damaged-2`);
    expect(readdirSync(dir).map((name) => readFileSync(join(dir, name), "utf8"))).toEqual(["earlier", content]);
  },
);

test("a file from a newer version is refused and left in place", async () => {
  const dir = tempDir({ "state.json": '{"format":3}' });
  await expect(readStored(disk, join(dir, "state.json"), FORMAT)).rejects.toMatchObject({ code: "STATE_TOO_NEW" });
  expect(readdirSync(dir)).toEqual(["state.json"]);
});

test("a write that fails half-way leaves the old file, and nothing else", async () => {
  const dir = tempDir({ file: "old" });
  async function* failing() {
    yield Buffer.from("new");
    throw new Error("cut");
  }
  await expect(disk.write(join(dir, "file"), failing())).rejects.toThrow("cut");
  expect(readdirSync(dir).map((name) => readFileSync(join(dir, name), "utf8"))).toEqual(["old"]);
});

test("neither creating nor removing goes through a link", async () => {
  const [dir, other] = [tempDir(), tempDir({ kept: "" })];
  symlinkSync(join(other, "new"), join(dir, "file"));
  symlinkSync(other, join(dir, "folder"));
  await expect(disk.create(join(dir, "file"), "x", 0o644)).rejects.toMatchObject({ code: "EEXIST" });
  await disk.remove(dir);
  expect(readdirSync(other)).toEqual(["kept"]);
});

const THIRD = {
  version: 3,
  schema: z.object({ counts: z.array(z.number()) }),
  upgrades: { 1: ({ text }) => ({ count: Number(text.trim()) }), 2: ({ count }) => ({ counts: [count] }) },
};

test.each(['{"format":1,"text":"7"}', '{"format":2,"count":7}'])(
  "the older file %s is read through each upgrade, and changes only when it is written",
  async (content) => {
    const path = join(tempDir({ "state.json": content }), "state.json");
    const read = await readStored(disk, path, THIRD);
    expect([read, readFileSync(path, "utf8")]).toEqual([{ counts: [7] }, content]);
    await writeStored(disk, path, THIRD, read);
    expect(JSON.parse(readFileSync(path, "utf8"))).toEqual({ format: 3, counts: [7] });
  },
);

test.each(['{"format":1}', '{"format":0,"text":"7"}', '{"format":1.5,"text":"7"}'])(
  "%s, which no upgrade can read, is damaged",
  async (content) => {
    const path = join(tempDir({ "state.json": content }), "state.json");
    await expect(peekStored(disk, path, THIRD)).rejects.toMatchObject({ code: "STATE_DAMAGED" });
  },
);
