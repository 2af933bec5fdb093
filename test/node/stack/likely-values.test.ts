import { expect, test } from "vitest";
import { envFilesOf, likelyValues } from "../../../src/node/stack/prepare/likely-values.ts";

const model = (services) => ({ name: "shop", services });

test("a password is found in a service's variables, its build arguments and any env file", () => {
  const services = {
    web: {
      environment: { DB_PASSWORD: "from-env-file", MODE: "production", UNSET_KEY: null },
      build: { args: { NPM_TOKEN: "from-args" } },
    },
  };
  const texts = ['API_KEY="with\\$escape"\nSITE=example', "[section]\nnot an assignment\nSMTP_PASS='from a mount'\n"];
  expect(likelyValues(model(services), texts)).toEqual(["from-env-file", "from-args", "with$escape", "from a mount"]);
});

test("a password that is the name of the stack, a service or an image is not given away by masking that name", () => {
  const environment = { A_PASSWORD: "postgres", B_PASSWORD: "shop", C_PASSWORD: "cache", D_PASSWORD: "hunter2" };
  expect(likelyValues(model({ cache: { image: "library/postgres:17", environment } }), [])).toEqual(["hunter2"]);
});

test("env files are known by their usual names", () => {
  const paths = ["app/.env", ".env.production", "db.env", "env/netbox.env", "environment.rb", "venv", "compose.yaml"];
  expect(envFilesOf(paths.map((path) => ({ path, kind: "file" })))).toEqual([
    ".env.production",
    "db.env",
    "app/.env",
    "env/netbox.env",
  ]);
});
