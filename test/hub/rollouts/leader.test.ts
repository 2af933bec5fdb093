import { expect, test } from "vitest";
import { acceptRestore } from "../../../src/hub/backup/accept.ts";
import { driveRollouts } from "../../../src/hub/rollouts/drive.ts";
import { campaign, heldTerm, LEASE_MS } from "../../../src/hub/rollouts/leader.ts";
import { until } from "../../lab/index.ts";
import { onBothDatabases } from "../harness.ts";
import { fleetOn } from "./support.ts";

onBothDatabases("the leader", (open, dialect) => {
  async function restart(fleet) {
    await fleet.hub.close();
    fleet.hub = await open(fleet.hub.same);
  }

  test("opens a new round when it is new before clearance, and leaves a clearance alone", async () => {
    const fleet = await fleetOn(await open());
    const [a, b] = fleet.nodes;
    await fleet.start({ lockstep: {} });
    await a.certify();
    const stale = await b.receipt();
    await restart(fleet);
    expect((await b.send("receipts", stale)).status).toBe(409);
    expect((await fleet.status()).rounds).toMatchObject([{ term: 1 }, { term: 2, cause: "leader", receipts: [] }]);
    await fleet.certifyAll();
    await restart(fleet);
    expect((await fleet.status()).rounds).toHaveLength(2);
    expect((await a.confirm()).status).toBe(200);
  });

  test("jumps ahead after a restore, which ends an open lockstep and lets no ungated order out", async () => {
    const fleet = await fleetOn(await open());
    const { hub } = fleet.hub;
    await fleet.start({ lockstep: {} });
    await fleet.certifyAll();
    const receipt = await fleet.nodes[0].receipt();
    await hub.db.insertInto("restores").values({ taken_at: Date.now(), started_at: Date.now() }).execute();
    await acceptRestore(hub, "admin", true);
    await until(() => heldTerm(hub) > 1_000_000);
    expect([(await fleet.status()).state, await fleet.directives()]).toEqual(["aborted", Array(3).fill(undefined)]);
    expect((await fleet.nodes[0].send("confirmations", receipt)).status).toBe(409);
  });

  if (dialect === "sqlite") return;

  test("is one of two hubs, while both take receipts and wake each other's long polls", async () => {
    const first = await open();
    const second = await open(first.same);
    const fleet = await fleetOn(first, ["a"]);
    const [a] = fleet.nodes;
    await fleet.start({ lockstep: {} });
    fleet.hub = second;
    await until(async () => (await a.certify()).status === 200);
    let reply = await a.checkin();
    while (reply.lockstep[0].stage !== "switch") {
      await a.certify();
      reply = await a.checkin({ cursor: reply.cursor, wait_s: 50 });
    }
    expect((await fleet.audit()).ok).toBe(true);
  });

  test("is replaced when it falls silent, and then changes nothing although it believes it leads", async () => {
    const first = await open();
    const fleet = await fleetOn(first);
    await fleet.start({ waves: { sizes: "1,100%" } });
    // Its background work ends, as in a frozen process.
    first.hub.beginStop();
    const second = await open(first.same);
    await until(async () => {
      second.advance(LEASE_MS);
      await campaign(second.hub);
      return heldTerm(second.hub) === 2;
    });
    await second.close();
    await fleet.nodes[0].tick();
    expect(heldTerm(first.hub)).toBe(1);
    await driveRollouts(first.hub);
    expect((await fleet.status()).waves.begun).toBe(1);
    await campaign(first.hub);
    expect([heldTerm(first.hub), (await fleet.status()).waves.begun]).toEqual([3, 2]);
  });
});
