import { expect, test } from "vitest";
import { likelySecrets } from "../../../src/handoff/compose/plan.ts";

const masked = (environment, dotenv = {}) =>
  Object.values(
    likelySecrets({ name: "shop", services: { db: { environment } } }, dotenv, ["postgres:16", "/var/lib/data"]),
  );

test("masks a value by its name, by its length, and as the password of a URL", () => {
  expect(masked({ DB_PASS: "abc", X: "q7Zr0aLm", URL: "pg://u:pw@db/x" }, { FOR_COMMAND: "long-enough" })).toEqual([
    "abc",
    "q7Zr0aLm",
    "pg://u:pw@db/x",
    "pw",
    "long-enough",
  ]);
});

test("keeps settings, and the names that tugd has to show, readable", () => {
  expect(
    masked({ AUTH_ENABLED: "true", MODE: "prod", USER: "postgres", PGDATA: "/var/lib/data", TOKEN: null }),
  ).toEqual([]);
});
