import { chmodSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { containerdRoot } from "../../src/platform/engine/containerd-root.ts";
import { hostLogin } from "../../src/platform/engine/registry-auth.ts";
import { tempDir } from "../lab/index.ts";

const HELPER = `#!/bin/sh
read -r server
case "$server" in
  token.test) echo '{"Username":"<token>","Secret":"t"}' ;;
  unknown.test) echo "credentials not found"; exit 1 ;;
  *) echo "{\\"Username\\":\\"$server\\",\\"Secret\\":\\"s\\"}" ;;
esac
`;

function loginWith(config: object | string) {
  const text = typeof config === "string" ? config : JSON.stringify(config);
  const dir = tempDir({ "config.json": text, "docker-credential-lab": HELPER });
  chmodSync(join(dir, "docker-credential-lab"), 0o755);
  return (registry: string) => hostLogin(dir, registry, { PATH: dir });
}

test("a login is found under each way of naming its registry, and goes to no other", async () => {
  const auth = btoa("me:pass:word");
  const login = loginWith({ auths: { "https://index.docker.io/v1/": { auth }, "https://r.test/v2/": { auth } } });
  for (const registry of ["docker.io", "r.test"])
    expect(await login(registry)).toEqual({ username: "me", password: "pass:word" });
  expect([await login("r.test:5000"), await loginWith("{")("r.test")]).toEqual([undefined, undefined]);
});

test("a credential helper is asked, and one that fails or is absent gives no login", async () => {
  const login = loginWith({ credsStore: "lab", credHelpers: { "own.test": "absent" } });
  expect(await Promise.all(["docker.io", "token.test", "unknown.test", "own.test"].map(login))).toEqual([
    { username: "https://index.docker.io/v1/", password: "s" },
    { identitytoken: "t" },
    undefined,
    undefined,
  ]);
});

test.each([
  ['version = 2\r\nroot = "/mnt/big/containerd" # moved\r\n[plugins]\r\n', "/mnt/big/containerd"],
  ["root='/mnt/a b'\n", "/mnt/a b"],
  ['#root = "/old"\n[plugins.other]\n  root = "/plugin"\n', "/var/lib/containerd"],
])("containerd's config %j puts its images in %s", async (text, root) => {
  const file = join(tempDir({ "config.toml": text }), "config.toml");
  expect(await containerdRoot("/var/lib/docker", "/run/containerd/containerd.sock", file)).toBe(root);
});
