import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { Redactor } from "../../../src/core/redactor.ts";
import { acceptInvite } from "../../../src/node/agent/accept-invite.ts";
import { enrol } from "../../../src/node/agent/enrol.ts";
import { openCredentials } from "../../../src/node/credentials/credentials.ts";
import { systemClock as clock } from "../../../src/platform/clock.ts";
import { systemDisk } from "../../../src/platform/disk.ts";
import { readReply } from "../../../src/platform/http/http.ts";
import { undiciHttp } from "../../../src/platform/http/undici.ts";
import { silentLog as log } from "../../../src/platform/log.ts";
import { decodeInvitation } from "../../../src/protocol/invites.ts";
import { tempDir } from "../../lab/index.ts";
import { addNode, bundleOf, publish } from "../fleet.ts";
import { onBothDatabases, type TestHub } from "../harness.ts";
import { claimOf, inviteTo } from "./invited.ts";

const ask = (hub: TestHub, claim: object) => hub.call("POST", "/v1/invite/claim", claim, { token: null });
const waiting = async (hub: TestHub) => (await hub.ok("GET", "/v1/pending-nodes")).pending;
const nodeIds = async (hub: TestHub) => (await hub.ok("GET", "/v1/nodes")).nodes.map((node) => node.node_id).sort();

/** Runs the invite's line on a host, as far as the agent's own code goes. */
async function run(hub: TestHub, { invite }, { machine = "one", stateDir = tempDir() } = {}) {
  const read = async (path: string) => (path === "/etc/machine-id" ? Buffer.from(machine) : systemDisk.read(path));
  const disk = { ...systemDisk, read };
  const claim = (body) => hub.ok("POST", "/v1/invite/claim", body, { token: null });
  const { join: settings, pending } = await acceptInvite({ disk, stateDir, log }, decodeInvitation(invite), claim);
  const { config } = await enrol(disk, { stateDir, configFile: join(stateDir, "agent.yaml") }, settings, log);
  const http = undiciHttp({});
  onTestFinished(() => http.close());
  const credentials = await openCredentials({ config, stateDir, disk, clock, log, redactor: new Redactor() }, http);
  const server = { name: "hub", unreachable: "HUB_UNAVAILABLE" };
  const { node_id, env_id } = settings;
  const body = JSON.stringify({ node_id, env_id, boot_id: "boot-1", agent_version: "1", host: {} });
  const request = { server, method: "POST", url: `${hub.url}/v1/agent/checkin`, body, timeoutMs: 60_000 };
  const checkin = async () =>
    readReply(await credentials.withBearer((headers) => http.send({ ...request, headers })), server);
  return { node_id, pending, stateDir, checkin, key: () => readFileSync(join(stateDir, "node.key"), "utf8") };
}

onBothDatabases("invites", (open, _, ruleTest) => {
  test("a host gets nothing until it is approved, and then the stacks of the invite's labels", async () => {
    const hub = await open({ listen: true });
    await addNode(hub, "first", { labels: { role: "web" } });
    const bundle = await bundleOf("1");
    await publish(hub, bundle, { labels: { role: "web" } });
    const invite = await inviteTo(hub, { labels: { role: "web" } });

    const host = await run(hub, invite);

    await expect(host.checkin()).rejects.toMatchObject({ code: "NODE_PENDING", temporary: true });
    expect(await nodeIds(hub)).toEqual(["first"]);
    expect(await waiting(hub)).toMatchObject([
      { node_id: host.node_id, invite_id: invite.id, labels: { role: "web" } },
    ]);

    await hub.ok("POST", `/v1/pending-nodes/${host.node_id}/approve`);

    expect((await host.checkin()).text).toContain(bundle.sha);
    expect(await waiting(hub)).toEqual([]);
    await hub.ok("POST", `/v1/nodes/${host.node_id}/revoke`);
    await expect(host.checkin()).rejects.toMatchObject({ code: "AGENT_UNAUTHENTICATED" });
    expect((await hub.call("POST", `/v1/pending-nodes/${host.node_id}/approve`)).status).toBe(404);
  });

  ruleTest(
    "clones of an enrolled image each get an id and a key, and running the line again changes nothing",
    async () => {
      const hub = await open({ listen: true });
      const invite = await inviteTo(hub, { auto_approve: true, count: 2 });
      const original = await run(hub, invite);
      await original.checkin();
      const [key, stateDir] = [original.key(), tempDir()];
      cpSync(original.stateDir, stateDir, { recursive: true });

      const clone = await run(hub, invite, { machine: "two", stateDir });
      const again = await run(hub, invite, { stateDir: original.stateDir });

      expect(clone.key()).not.toBe(key);
      expect([again.node_id, again.key(), clone.pending]).toEqual([original.node_id, key, false]);
      expect([(await clone.checkin()).status, (await again.checkin()).status]).toEqual([200, 200]);
      expect(await nodeIds(hub)).toEqual([original.node_id, clone.node_id].sort());
      expect(new Set(await nodeIds(hub)).size).toBe(2);
    },
  );

  test("lets in no more hosts than its count, when they all come at once", async () => {
    const hub = await open();
    const { secret } = await inviteTo(hub, { count: 3, auto_approve: true });

    const replies = await Promise.all(Array.from({ length: 8 }, () => ask(hub, claimOf(secret))));

    expect(replies.map(({ status }) => status).sort()).toEqual([200, 200, 200, 401, 401, 401, 401, 401]);
    expect(new Set(await nodeIds(hub)).size).toBe(3);
    expect((await hub.ok("GET", "/v1/invites")).invites).toMatchObject([{ state: "used_up", used: 3 }]);
  });

  ruleTest("takes over no node: not by its name, by its key, or by an id that was given away meanwhile", async () => {
    const hub = await open();
    const node = await addNode(hub, "web");
    const { secret } = await inviteTo(hub);
    const claim = claimOf(secret, { hostname: "web", node_id: "web" });
    const { node_id } = (await ask(hub, claim)).body.join;
    const forged = claimOf(secret, { earlier: { ...claimOf(secret).fresh, key: claim.fresh.key } });
    await addNode(hub, node_id);

    expect(node_id).toMatch(/^web-[0-9a-f]{6}$/);
    expect((await ask(hub, forged)).status).toBe(401);
    expect((await hub.call("POST", `/v1/pending-nodes/${node_id}/approve`)).status).toBe(409);
    await node.checkin();
  });

  ruleTest("makes an id of any host name, and one node of a claim that is repeated", async () => {
    const hub = await open();
    const { secret } = await inviteTo(hub);
    const idFor = async (claim) => (await ask(hub, claim)).body.join.node_id;
    const claim = claimOf(secret, { hostname: "-ü $(x)\u0000.example.com" });

    expect(await idFor(claim)).toMatch(/^x-\w{6}$/);
    expect(await idFor(claim)).toBe((await waiting(hub))[0].node_id);
    expect(await idFor(claimOf(secret, { hostname: "" }))).toMatch(/^node-\w{6}$/);
    expect(await idFor(claimOf((await inviteTo(hub, { prefix: "till" })).secret))).toMatch(/^till-\w{6}$/);
  });

  ruleTest("ends when it expires or is revoked; revoking turns away those that wait, and keeps its nodes", async () => {
    const hub = await open();
    const [brief, leaked] = [await inviteTo(hub, { expires_in_s: 60 }), await inviteTo(hub)];
    const idBy = async ({ secret }) => (await ask(hub, claimOf(secret))).body.join.node_id;
    const [patient, kept, stranger, other] = [
      await idBy(brief),
      await idBy(leaked),
      await idBy(leaked),
      await idBy(leaked),
    ];
    const kit = ({ invite }) => hub.call("GET", "/v1/invite/install", undefined, { token: invite });
    expect((await kit(leaked)).body).toContain(`join='${leaked.invite}'`);
    await hub.ok("POST", `/v1/pending-nodes/${kept}/approve`);
    await hub.ok("DELETE", `/v1/pending-nodes/${other}`);

    hub.advance(61_000);
    expect((await hub.ok("DELETE", `/v1/invites/${leaked.id}`)).rejected).toEqual([stranger]);

    for (const [invite, why] of [
      [brief, "expired"],
      [leaked, "was revoked"],
    ]) {
      expect((await ask(hub, claimOf(invite.secret))).body.detail).toContain(why);
      expect((await kit(invite)).status).toBe(401);
    }
    await hub.ok("POST", `/v1/pending-nodes/${patient}/approve`);
    expect(await nodeIds(hub)).toEqual([patient, kept].sort());
    const shown = [await hub.ok("GET", "/v1/invites"), await hub.ok("GET", "/v1/events")];
    expect(JSON.stringify([shown, await hub.hub.db.selectFrom("invites").selectAll().execute()])).not.toContain(
      leaked.secret,
    );
  });
});
