import { expect, test } from "vitest";
import { onBothDatabases } from "../harness.ts";
import { openScene, serveOnLoopback } from "./scene.ts";

onBothDatabases("placement status", (open) => {
  test("selects the first instance that is healthy, ready and what the plan says it is", async () => {
    const scene = await openScene(open, ["a", "b"]);
    const good = { status: 200, health: { db: { open: true } }, identity: { data: [{ id: "m1" }] } };
    const says = { a: good, b: good };
    const base = await serveOnLoopback((request, response) => {
      const [, node, page] = request.url.split("/");
      response.writeHead(says[node].status).end(JSON.stringify(says[node][page]));
    });
    const instances = ["a", "b"].map((node) => {
      const url = `${base}/${node}`;
      const checks = { readiness: { "db.open": true }, identity: { "data.0.id": "m1" } };
      return {
        node,
        endpoints: { api: { url, health_url: `${url}/health`, identity_url: `${url}/identity`, ...checks } },
      };
    });
    await scene.save({}, { deployments: { shop: { mode: "ha", instances } } });
    const selected = async () => (await scene.hub.ok("GET", "/deployments/status")).routes[0].selected_node;

    expect(await selected()).toBe("a");
    const faults = [
      { status: 503 },
      { status: 302 },
      { health: { ...good.health, ready: false } },
      { health: { ...good.health, status: "starting" } },
      { health: { db: { open: 1 } } },
      { identity: { data: [{ id: "m2" }] } },
      { identity: { data: [] } },
    ];
    for (const fault of faults) {
      says.a = { ...good, ...fault } as typeof good;
      expect(await selected(), JSON.stringify(fault)).toBe("b");
    }
    says.b = { ...good, status: 500 };
    expect(await selected()).toBeNull();
  });

  test("lists intruders and silent nodes as violations", async () => {
    const scene = await openScene(open);
    await scene.save({ shop: ["a"] });
    scene.nodes.a.running = ["shop"];
    expect(await scene.hub.ok("GET", "/deployments/status")).toEqual({ revision: 1, routes: [], violations: [] });
    scene.nodes.b.running = ["shop"];
    scene.nodes.c.reachable = false;
    const { violations } = await scene.hub.ok("GET", "/deployments/status");
    expect(violations.map(({ service, node }) => `${service} ${node}`)).toEqual(["shop b", "shop c"]);
  });
});
