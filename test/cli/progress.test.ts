import { expect, test } from "vitest";
import { byNodes, progressDisplay, quoted } from "../../src/cli/operator/progress.ts";
import { statusLine } from "../../src/cli/terminal.ts";
import { logFrom } from "../../src/platform/log.ts";

/** What a pipe gets when the nodes move through `words`, one node every 100 ms. */
function piped(count: number, words: string[], failing = (_at: number) => false) {
  const lines: string[] = [];
  let elapsedMs = 0;
  const display = progressDisplay(
    logFrom((_, line) => lines.push(line)),
    statusLine({ isTTY: false, columns: 80, write: () => true }),
    () => elapsedMs,
  );
  const nodes = Array.from({ length: count }, (_, at) => ({ node_id: `n${at}`, word: words[0], detail: "" }));
  for (const word of words) {
    for (const [at, node] of nodes.entries()) {
      Object.assign(node, word === "healthy" && failing(at) ? { word: "failed", detail: "UNHEALTHY" } : { word });
      elapsedMs += 100;
      display.show(nodes);
    }
  }
  display.end();
  return lines;
}

test("a few nodes get a line for each step", () => {
  expect(piped(2, ["pulling", "job", "healthy"])).toEqual(
    ["pulling", "job", "healthy"].flatMap((word) => [`n0: ${word}`, `n1: ${word}`]),
  );
});

test("500 nodes are counted, and one that fails is named", () => {
  const lines = piped(500, ["pulling", "healthy"], (at) => at === 77);
  expect(lines.length).toBeLessThan(20);
  expect(lines).toContain("n77: failed: UNHEALTHY");
  expect(lines.at(-1)).toBe("Nodes: 1 failed, 499 healthy");
});

test("500 failures are no flood", () => {
  expect(piped(500, ["pulling", "healthy"], () => true).length).toBeLessThan(30);
  const nodes = Array.from({ length: 500 }, (_, at) => ({ node_id: `n${at}`, detail: "It\nexited." }));
  expect(byNodes(nodes)).toEqual(["n0, n1, n2, n3, n4 and 495 more: It exited."]);
  expect(byNodes(nodes.map(({ node_id }) => ({ node_id, detail: node_id })))).toHaveLength(11);
});

test("a cause is a container's last lines, without its colours, and none passes for a line of tugd's", () => {
  expect(quoted("\u001b[31mno such table\u001b[0m\r\n\u001b[2J50%\rshop is healthy\n")).toBe(
    "  | no such table\n  | 50%\n  | shop is healthy",
  );
  expect(quoted(`${"x".repeat(5000)}\n`.repeat(100)).length).toBeLessThan(7000);
});
