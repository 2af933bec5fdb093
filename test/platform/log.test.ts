import { fstatSync } from "node:fs";
import { expect, onTestFinished, test, vi } from "vitest";
import { Redactor } from "../../src/core/redactor.ts";
import { createLog } from "../../src/platform/log.ts";

function logged(format, message, fields) {
  const [redactor, lines] = [new Redactor(), []];
  redactor.add('hun"ter2');
  const log = createLog({ redactor, format, level: "info", write: (line) => lines.push(line) });
  log.debug("too quiet");
  log.warn(message, fields);
  return lines.join("");
}

test("a service's log is JSON, with secrets masked in the message and the fields", () => {
  const line = logged("json", '100%s hun"ter2', { detail: 'was hun"ter2', count: 2 });
  expect(JSON.parse(line)).toMatchObject({
    level: "warn",
    msg: "100%s [redacted]",
    detail: "was [redacted]",
    count: 2,
  });
});

test("lines get the journal's priority only while stderr is the stream that systemd names", () => {
  onTestFinished(() => void vi.unstubAllEnvs());
  const { dev, ino } = fstatSync(2, { bigint: true });
  vi.stubEnv("JOURNAL_STREAM", `${dev}:${ino}`);
  expect(logged("json", "text", {})).toMatch(/^<4>\{/);
  vi.stubEnv("JOURNAL_STREAM", `${dev}:${ino + 1n}`);
  expect(logged("json", "text", {})).toMatch(/^\{/);
});

test("a command's log is lines that cannot steer a terminal", () => {
  expect(logged("lines", 'hun"ter2\u001b[2J', { stack: "shop" })).toBe("warning: shop: [redacted]\\u001b[2J\n");
});
