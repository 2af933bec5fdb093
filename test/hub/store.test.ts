import { expect, test } from "vitest";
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
      tx.event({ actor: "test", kind: "lost", detail: "" });
      tx.wake("news");
      expect(await hub.db.selectFrom("stacks").selectAll().execute()).toEqual([]);
      throw new Error("refused");
    });
    await expect(failing).rejects.toThrow("refused");
    expect(await hub.db.selectFrom("stacks").selectAll().execute()).toEqual([]);
    expect(await hub.db.selectFrom("events").selectAll().where("kind", "=", "lost").execute()).toEqual([]);
    expect(heard).toEqual([]);
  });

  test("a write wakes a long poll, on another hub too", async () => {
    const first = await open();
    const { hub } = dialect === "postgres" ? await open(first.same) : first;
    const read = () => hub.db.selectFrom("stacks").selectAll().execute();
    const polling = hub.bus.poll("news", { timeoutMs: 600_000, signal: hub.stopping }, read, (rows) => rows.length > 0);
    await read();
    await first.hub.write([], async (tx) => {
      await tx.db.insertInto("stacks").values(stack).execute();
      tx.wake("news");
    });
    expect(await polling).toEqual([stack]);
  });

  test("a database that a newer tugd has changed is refused", async () => {
    const first = await open({ listen: true });
    expect(await (await fetch(`${first.url}/healthz`)).json()).toEqual({ ok: true });
    await first.hub.db.insertInto("migrations").values({ name: "future-1" }).execute();
    await first.close();
    await expect(open(first.same)).rejects.toMatchObject({ code: "STATE_TOO_NEW" });
  });
});
