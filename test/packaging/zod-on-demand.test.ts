import { afterAll, expect, test } from "vitest";
import * as zod from "zod";

const { memoizer } = zod.config();
const deferred = await import("../../packaging/zod-on-demand.mjs");
afterAll(() => void zod.config({ memoizer }));

function stackSchema(z) {
  const name = z.string().regex(/^[a-z]+$/, "use letters");
  const check = z.strictObject({ port: z.number().int().positive(), path: z.string().optional() });
  const source = z.discriminatedUnion("kind", [
    z.object({ kind: z.literal("git"), url: z.url() }),
    z.object({ kind: z.enum(["folder"]), ...check.shape }),
  ]);
  const size = z.preprocess(Number, z.number().max(9)).catch(1);
  return z
    .object({ name, note: z.string().optional(), checks: z.array(check).default([]), size })
    .extend({ source: source.nullable(), vars: z.record(name, z.union([z.string(), z.boolean()])).optional() })
    .refine((stack) => stack.name !== stack.note, "say something else");
}

test.each([
  { name: "shop", source: null },
  { name: "shop", size: "3", checks: [{ port: 80 }], source: { kind: "folder", port: 1 }, vars: { a: true } },
  { name: "shop", note: "shop", source: null },
  { name: "Shop", size: 10, checks: [{ port: 0.5, pth: "/" }], source: { kind: "svn" }, vars: { A: 1 } },
  [],
])("the agent's bundle reads %j as zod itself does", (input) => {
  const [own, real] = [deferred, zod].map((z) => stackSchema(z).safeParse(input));
  expect([own.data, own.error?.issues]).toEqual([real.data, real.error?.issues]);
});

test("a schema is not built until there is something for it to read", () => {
  const list = deferred.object({ items: deferred.array(deferred.enum(undefined)) });
  expect(list).toBeInstanceOf(zod.ZodObject);
  expect(list.parse({ items: [] })).toEqual({ items: [] });
  expect(() => list.parse({ items: ["a"] })).toThrow(TypeError);
});
