import { expect, test } from "vitest";
import { fitsPlatform, fullName, registryOf } from "../../../src/node/stack/prepare/images/names.ts";
import { hasData, lookFor } from "../../../src/node/stack/prepare/images/policy.ts";
import { registryTrouble } from "../../../src/node/stack/prepare/images/registry.ts";

test.each([
  ["nginx", "nginx:latest", "docker.io"],
  ["docker.io/library/nginx:1", "nginx:1", "docker.io"],
  ["index.docker.io/me/app", "me/app:latest", "docker.io"],
  ["localhost/app", "localhost/app:latest", "localhost"],
  ["host:5000/library/app", "host:5000/library/app:latest", "host:5000"],
  ["host:5000/app:1@sha256:ab", "host:5000/app@sha256:ab", "host:5000"],
])("%s is %s, at %s", (reference, name, registry) => {
  expect([fullName(reference), registryOf(reference)]).toEqual([name, registry]);
});

test("a platform fits under each of its spellings, and no other does", () => {
  const wanted = [undefined, "linux", "linux/arm64/v8", "linux/aarch64", "linux/amd64", "linux/arm"];
  expect(wanted.map((each) => fitsPlatform(each, "linux/arm64"))).toEqual([true, true, true, true, false, false]);
});

test.each([
  [
    "pull access denied, repository does not exist or may require authorization: authorization failed: no basic auth credentials",
    "login",
  ],
  ["unexpected status from HEAD request to http://r/v2/app/manifests/1: 401 Unauthorized", "login"],
  ["unauthorized: authentication required", "login"],
  ["errors: denied: requested access to the resource is denied unauthorized: authentication required", "missing"],
  ["manifest unknown: manifest unknown", "missing"],
  ["dial tcp 127.0.0.1:1: connect: connection refused", "away"],
  ["COPY failed", undefined],
])("%s means %s", (words, trouble) => {
  expect(registryTrouble(words)).toBe(trouble);
});

test("the engine's socket, a read-only mount and a tmpfs over a VOLUME are no data", () => {
  const has = (definition: object, imageVolumes: string[] = []) =>
    hasData({ service: "app", reference: "app", definition }, imageVolumes);
  const bind = (source: string, read_only = false) => ({
    volumes: [{ type: "bind", source, target: "/x", read_only }],
  });
  expect([has(bind("/var/run/docker.sock")), has(bind("/srv", true)), has({ tmpfs: ["/d:size=1m"] }, ["/d"])]).toEqual([
    false,
    false,
    false,
  ]);
  expect([has(bind("/srv")), has({}, ["/d"]), has({ volumes_from: ["db"] })]).toEqual([true, true, true]);
});

test("for a server that does not tell publishes, only another bundle has its tags looked at", () => {
  const running = { sha: "a", vars: { V: "1" }, manifest: { vars: ["V"] } };
  const look = (target: object) =>
    lookFor(
      { current: { generation: 1 } },
      { origin: "hub", sha: "a", generation: 2, vars: { V: "1" }, ...target },
      running,
    );
  const targets = [{ sha: "b" }, { sha: "b", retained: {} }, { vars: { V: "2" } }, {}];
  expect(targets.map(look)).toEqual(["tags", "none", "none", "policy"]);
});
