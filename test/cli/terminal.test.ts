import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { coloured, fitRow, statusLine } from "../../src/cli/terminal.ts";

function stream(isTTY: boolean, columns = 50) {
  const written: string[] = [];
  return { isTTY, columns, written, write: (text: string) => written.push(text) };
}

beforeEach(() => {
  vi.stubEnv("TERM", "xterm");
  vi.stubEnv("NO_COLOR", "");
});
afterEach(() => vi.unstubAllEnvs());

test("states are coloured on a terminal, but not in a pipe or under NO_COLOR", () => {
  const row = "shop  failed  It failed twice.";
  expect(coloured(row, stream(true))).toBe("shop  \u001b[31mfailed\u001b[39m  It failed twice.");
  expect(coloured(row, stream(false))).toBe(row);
  vi.stubEnv("NO_COLOR", "1");
  expect(coloured(row, stream(true))).toBe(row);
});

test("a long last cell wraps on a terminal and loses no word, and stays on one line in a pipe", () => {
  const detail = "The health check of web failed three times in a row, so the previous release was restored.";
  for (const start of ["shop  ", "prod  shop  web-1  failed  3m  "]) {
    const fitted = fitRow(start, detail, stream(true));
    expect(fitted.split("\n").filter((line) => line.length > 50)).toEqual([]);
    expect(fitted.split(/\s+/)).toEqual((start + detail).split(/\s+/));
    expect(fitRow(start, detail, stream(false))).toBe(start + detail);
  }
});

test("progress stays on one line of a terminal, as text, and never reaches a pipe", () => {
  const [terminal, pipe] = [stream(true, 20), stream(false)];
  for (const each of [terminal, pipe]) {
    const line = statusLine(each);
    line.show("a\u001b[2J\nvery long line of progress");
    line.clear();
  }
  expect(terminal.written).toEqual(["a\\u001b[2J very lon", `\r${" ".repeat(19)}\r`]);
  expect(pipe.written).toEqual([]);
});
