import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { z } from "zod";
import { parseConfig } from "../../src/platform/config.ts";
import { agentConfigSchema } from "../../src/platform/config-schema.ts";

const page = readFileSync(new URL("../../docs/configuration.md", import.meta.url), "utf8");

function keysOf(schema, path = []) {
  if (schema instanceof z.ZodObject) {
    return Object.entries(schema.shape).flatMap(([key, inner]) => keysOf(inner, [...path, key]));
  }
  return schema.def.innerType ? keysOf(schema.def.innerType, path) : [path];
}

test("the docs list every key of agent.yaml with its default, and no other", () => {
  const defaults = agentConfigSchema.parse({});
  const actual = keysOf(agentConfigSchema).map((path) => {
    const value = path.reduce((section, key) => section?.[key], defaults);
    return [path.join("."), Array.isArray(value) ? JSON.stringify(value) : String(value ?? "")];
  });
  const rows = [...page.matchAll(/^\| `([a-z_.]+)` \| (?:`(.*?)` )?\|/gm)].map(([, key, value = ""]) => [key, value]);
  expect(Object.fromEntries(rows)).toEqual(Object.fromEntries(actual));
});

test("the docs' example is a valid config", () => {
  expect(parseConfig(/```yaml\n(.*?)```/s.exec(page)[1], "example").node_id).toBe("web-1");
});
