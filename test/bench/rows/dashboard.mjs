// The dashboard's first page in Chromium, for a large fleet.
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { DatabaseSync } from "@photostructure/sqlite";
import { chromium } from "playwright-core";
import { Client } from "undici";
import { program } from "../../lab/components.mjs";
import { tempDir } from "../../lab/files.ts";
import { startHub } from "../../lab/hub.ts";
import { atMost, elapsedMs, figure, inTurns, median } from "../figures.mjs";
import { publish } from "../scene.mjs";
import { SimulatedNode } from "../simulated-node.mjs";

const ROUNDS = 3;
/** A little longer than the hub keeps a reading of the fleet. */
const KEPT_MS_PER_ROW = 0.16;

/** Stores every row that matches `where` again for each of `values`, in the column `column`. */
function copyRows(db, table, column, where, values) {
  const columns = db
    .prepare(`select name from pragma_table_info('${table}')`)
    .all()
    .map(({ name }) => name);
  const copied = columns.map((name) => (name === column ? "copy.value" : `${table}.${name}`));
  const sql = `insert into ${table} (${columns}) select ${copied} from ${table}, json_each(?) as copy where ${where}`;
  db.prepare(sql).run(JSON.stringify(values));
}

/** One node deploys for real. Copying what the hub stored of it takes a second, where enrolling the rest takes minutes. */
async function startFleet(nodes, stacks) {
  const hub = await startHub({ args: ["--limit", "offline_after_s=3600"] });
  const [client, node] = [new Client(hub.url), new SimulatedNode("node-0")];
  await node.enrol(client, hub);
  await publish(hub, tempDir({ "compose.yaml": "name: shop\nservices:\n  web:\n    image: shop:1\n" }));
  await node.checkIn(client);
  await node.report(client, { work: "deploy", number: 1 });
  await node.checkIn(client);
  await client.close();
  await hub.stop();
  const db = new DatabaseSync(join(hub.dataDir, "hub.db"));
  const more = (name, count) => Array.from({ length: count - 1 }, (_, index) => `${name}-${index + 1}`);
  for (const table of ["stacks", "node_specs", "node_stacks"])
    copyRows(db, table, "stack", "stack = 'shop'", more("shop", stacks));
  for (const table of ["nodes", "node_specs", "node_stacks"])
    copyRows(db, table, "node_id", "node_id = 'node-0'", more("node", nodes));
  db.close();
  await hub.restart();
  return hub;
}

/** With an empty cache, until the rows have been painted. */
async function open(browser, hub) {
  const page = await browser.newPage();
  await page.addInitScript((token) => sessionStorage.setItem("tugd.token", token), hub.token);
  await page.goto(hub.url, { waitUntil: "commit" });
  await page.waitForFunction(() => document.querySelectorAll(".grid tbody tr").length === 100);
  const ms = await page.evaluate(
    () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(() => resolve(performance.now())))),
  );
  return { page, ms };
}

async function measureFleet(browser, nodes, stacks) {
  const hub = await startFleet(nodes, stacks);
  const [rounds] = await inTurns(ROUNDS, [
    async (round) => {
      if (round > 0) await sleep(nodes * (1 + stacks) * KEPT_MS_PER_ROW);
      const first = await open(browser, hub);
      const searchMs = await elapsedMs(async () => {
        await first.page.locator("[type=search]").fill(`node-${nodes - 1}`);
        await first.page.waitForFunction(() => document.querySelectorAll(".grid tbody tr").length === 1);
      });
      await first.page.close();
      return { firstMs: first.ms, searchMs };
    },
  ]);
  await hub.kill();
  const size = `${nodes} nodes of ${stacks} ${stacks === 1 ? "stack" : "stacks"}`;
  return [
    atMost(1000, `the grid is shown, ${size}`, median(rounds.map(({ firstMs }) => firstMs)), "ms"),
    figure(`a search is answered, ${size}`, median(rounds.map(({ searchMs }) => searchMs)), "ms"),
  ];
}

export async function measure({ small }) {
  const nodes = small ? 1000 : 10_000;
  const browser = await chromium.launch({
    executablePath: program("chromium-headless-shell"),
    args: ["--disable-gpu", "--disable-background-networking"],
  });
  try {
    return [...(await measureFleet(browser, nodes, 1)), ...(await measureFleet(browser, nodes, 3))];
  } finally {
    await browser.close();
  }
}
