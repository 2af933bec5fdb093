import { expect, test } from "vitest";
import { standInLabels } from "../../../../src/node/stack/swap/routing.ts";

const http = (labels: Record<string, string>) =>
  Object.fromEntries(Object.entries(labels).map(([name, value]) => [`traefik.http.${name}`, value]));
const labels = http({
  "routers.web.rule": "PathRegexp(`^/a$`)",
  "routers.web.middlewares": "all@docker, zip,auth@file",
  "routers.web.service": "web",
  "middlewares.all.chain.middlewares": "auth",
  "middlewares.auth.basicauth.users": "ada",
  "middlewares.zip.compress": "true",
  "services.web.loadbalancer.server.port": "80",
});
const written = { ...labels, ...http({ "routers.web.rule": "PathRegexp(`^/a$$`)" }) };

test("routes that do not change keep their names", () => {
  expect(standInLabels(labels, { labels: { ...written, version: "2" } })).toEqual(labels);
});

test("what changes stands in under another name, with all that refers to it", () => {
  const successor = { labels: { ...written, ...http({ "middlewares.auth.basicauth.users": "bob" }) } };
  expect(standInLabels(labels, successor)).toEqual(
    http({
      "routers.web-stand-in.rule": "PathRegexp(`^/a$`)",
      "routers.web-stand-in.middlewares": "all-stand-in@docker, zip,auth@file",
      "routers.web-stand-in.service": "web",
      "middlewares.all-stand-in.chain.middlewares": "auth-stand-in",
      "middlewares.auth-stand-in.basicauth.users": "ada",
      "middlewares.zip.compress": "true",
      "services.web.loadbalancer.server.port": "80",
    }),
  );
});
