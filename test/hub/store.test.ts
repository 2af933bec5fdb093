import { expect, test } from "vitest";
import { writeGrouped } from "../../src/hub/store/group-commit.ts";
import { prepared, statement } from "../../src/hub/store/prepared.ts";
import { onBothDatabases } from "./harness.ts";

const stack = { env_id: "default", stack: "shop", generation: 0, frozen: 0 };

onBothDatabases("the store", (open, dialect) => {
  test("writers that hold one key never overlap", async () => {
    const { hub } = await open();
    await hub.db.insertInto("stacks").values(stack).execute();
    const raise = () =>
      hub.write("counter", async (tx) => {
        const { generation } = await tx.db.selectFrom("stacks").selectAll().executeTakeFirstOrThrow();
        await new Promise(setImmediate);
        await tx.db
          .updateTable("stacks")
          .set({ generation: generation + 1 })
          .execute();
      });
    await Promise.all(Array.from({ length: 30 }, raise));
    expect(await hub.db.selectFrom("stacks").select("generation").execute()).toEqual([{ generation: 30 }]);
  });

  test("a failed write leaves no row, no event and no wake-up, and was never visible", async () => {
    const { hub } = await open();
    const heard = [];
    hub.bus.on("news", (topic) => heard.push(topic));
    const failing = hub.write([], async (tx) => {
      await tx.db.insertInto("stacks").values(stack).execute();
      tx.event({ actor: "test", kind: "backup.taken", detail: "" });
      tx.wake("news");
      expect(await hub.db.selectFrom("stacks").selectAll().execute()).toEqual([]);
      throw new Error("refused");
    });
    await expect(failing).rejects.toThrow("refused");
    expect(await hub.db.selectFrom("stacks").selectAll().execute()).toEqual([]);
    expect(await hub.db.selectFrom("events").selectAll().where("kind", "=", "backup.taken").execute()).toEqual([]);
    expect(heard).toEqual([]);
  });

  test("a write wakes a long poll, on another hub too", async () => {
    const first = await open();
    const { hub } = dialect === "postgres" ? await open(first.same) : first;
    const read = () => hub.db.selectFrom("stacks").select(Object.keys(stack)).execute();
    const polling = hub.bus.poll("news", { timeoutMs: 600_000, signal: hub.stopping }, read, (rows) => rows.length > 0);
    await read();
    await first.hub.write([], async (tx) => {
      await tx.db.insertInto("stacks").values(stack).execute();
      tx.wake("news");
    });
    expect(await polling).toEqual([stack]);
  });

  test("prepared reads that are made at once each get their own rows, in order, and see the last commit", async () => {
    const { hub } = await open();
    const othersOf = prepared((db, envId: string, name: string) =>
      db
        .selectFrom("stacks")
        .select(["stack", "generation"])
        .where("stack", "!=", name)
        .where("frozen", "=", 0)
        .where("env_id", "=", envId)
        .orderBy("generation", "desc"),
    );
    const envs = Array.from({ length: 600 }, (_, at) => `e${at}"{,}`);
    const rows = envs.flatMap((env_id, at) =>
      ["a", "b", "c"].map((name, rank) => ({ env_id, stack: name, generation: 3 * at + rank, frozen: 0 })),
    );
    await hub.db.insertInto("stacks").values(rows).execute();

    const found = await Promise.all(["none", "\0", ...envs].map((envId) => othersOf(hub, envId, "b")));
    const expected = envs.map((_, at) => [
      { stack: "c", generation: 3 * at + 2 },
      { stack: "a", generation: 3 * at },
    ]);
    expect(found).toEqual([[], [], ...expected]);
    await hub.write([], (tx) => tx.db.updateTable("stacks").set({ frozen: 1 }).execute());
    expect(await othersOf(hub, envs.at(-1), "b")).toEqual([]);
    await hub.db.updateTable("stacks").set({ frozen: 0 }).execute();
    expect(await othersOf(hub, envs.at(-1), "b")).toEqual(expected.at(-1));
  });

  test("a statement that is built once takes other values, columns and lists each time", async () => {
    const { hub } = await open();
    const insert = statement((db, row) => db.insertInto("stacks").values({ ...stack, ...row }));
    const among = statement((db, { names }) =>
      db.selectFrom("stacks").select(["stack", "frozen"]).where("stack", "in", names).orderBy("stack"),
    );
    await hub.write([], async (tx) => {
      for (const row of [{ stack: "a" }, { frozen: 1, stack: "b" }, { stack: "c" }]) await insert(tx, row);
      expect(await among(tx, { names: ["a"] })).toEqual([{ stack: "a", frozen: 0 }]);
      expect(await among(tx, { names: ["c", "b"] })).toEqual([
        { stack: "b", frozen: 1 },
        { stack: "c", frozen: 0 },
      ]);
    });
  });

  test("of writes that share a commit, one that is refused or whose key is taken holds up no other", async () => {
    const { hub } = await open();
    const add = (name: string) =>
      writeGrouped(hub, name, async (tx) => {
        await tx.db
          .insertInto("stacks")
          .values({ ...stack, stack: name })
          .execute();
        if (name === "refused") throw new Error("No.");
      });
    const stored = async () =>
      (await hub.db.selectFrom("stacks").select("stack").orderBy("stack").execute()).map((row) => row.stack);
    const results = await Promise.allSettled(["a", "refused", "b"].map(add));
    expect(results.map(({ status }) => status)).toEqual(["fulfilled", "rejected", "fulfilled"]);
    expect(await stored()).toEqual(["a", "b"]);

    // SQLite has one writer at a time.
    if (dialect === "sqlite") return;
    const [waiting] = await hub.write("taken", async () => {
      const [taken, free] = ["taken", "free"].map(add);
      await free;
      expect(await stored()).toEqual(["a", "b", "free"]);
      return [taken];
    });
    await waiting;
    expect(await stored()).toEqual(["a", "b", "free", "taken"]);
  });

  test("a signal that wakes a whole fleet reaches all of it, and other work goes on meanwhile", async () => {
    const { hub } = await open();
    let [news, answered] = [false, 0];
    const bounds = { timeoutMs: 600_000, signal: hub.stopping };
    const polls = Array.from({ length: 1000 }, () =>
      hub.bus.poll("news", bounds, async () => news, Boolean).then(() => answered++),
    );
    await new Promise(setImmediate);
    news = true;
    hub.bus.deliver("news");
    await new Promise(setImmediate);
    expect(answered).toBeLessThan(1000);
    expect(await Promise.all(polls)).toHaveLength(1000);
  });

  test("a database that a newer tugd has changed is refused", async () => {
    const first = await open({ listen: true });
    expect(await (await fetch(`${first.url}/healthz`)).json()).toEqual({ ok: true });
    await first.hub.db.insertInto("migrations").values({ name: "future-1" }).execute();
    await first.close();
    await expect(open(first.same)).rejects.toMatchObject({ code: "STATE_TOO_NEW" });
  });
});
