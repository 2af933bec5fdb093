import { describe, expect, onTestFinished, test } from "vitest";
import { dockerEngine } from "../../src/platform/engine/docker.ts";
import { engineEndpoint } from "../../src/platform/engine/socket.ts";
import { tempDir } from "../lab/index.ts";
import { listen } from "./servers.ts";

describe("DOCKER_HOST", () => {
  test.each([
    ["tcp://docker.test", "http://docker.test:2375", ""],
    ["tcp://docker.test/", "http://docker.test:2375", ""],
    ["tcp://docker.test:4000/engine/", "http://docker.test:4000", "/engine"],
    ["tcp://[::1]", "http://[::1]:2375", ""],
    ["tcp://:4000", "http://localhost:4000", ""],
    ["docker.test:4000", "http://docker.test:4000", ""],
  ])("%s is %s%s", (address, origin, basePath) => {
    expect(engineEndpoint(address, {})).toEqual({ origin, basePath, connect: {} });
  });

  test.each(["ssh://docker.test", "/run/docker.sock", "tcp://docker.test:port", "unix://"])(
    "%s is refused",
    (address) => {
      expect(() => engineEndpoint(address, {})).toThrow(`cannot use the engine at ${address}`);
    },
  );

  test("a missing certificate is named", () => {
    const env = { DOCKER_TLS_VERIFY: "1", DOCKER_CERT_PATH: tempDir({ "ca.pem": "", "cert.pem": "" }) };
    expect(() => engineEndpoint("tcp://docker.test", env)).toThrow(/certificates .* cannot be read: .*key\.pem/);
  });
});

/** Refuses versions as an engine does. `answer` gives the status and the body for any other request. */
async function engineSpeaking(range: { min: number; max: number }, answer = (_route: string) => [200, []]) {
  const versions: string[] = [];
  const server = await listen(({ url }, response) => {
    const [, minor = range.max, route] = /^(?:\/v1\.(\d+))?(\/.*)$/.exec(url) ?? [];
    versions.push(`1.${minor}`);
    const known = Number(minor) >= range.min && Number(minor) <= range.max;
    const [status, body] = known ? answer(route) : [400, { message: "That version is not supported" }];
    response.writeHead(status, { "Api-Version": `1.${range.max}` }).end(JSON.stringify(body));
  });
  const engine = dockerEngine({ DOCKER_HOST: `tcp://127.0.0.1:${server.port}` });
  onTestFinished(() => engine.close().then(server.stop));
  return { engine, versions };
}

test("an engine that speaks Engine 20.10's API is asked in it, once", async () => {
  const { engine, versions } = await engineSpeaking({ min: 24, max: 51 });
  expect([await engine.containers(), versions]).toEqual([[], ["1.41"]]);
});

test("an engine that has dropped it is asked in its own, also after a downgrade", async () => {
  const range = { min: 44, max: 56 };
  const { engine, versions } = await engineSpeaking(range);
  await engine.containers();
  await engine.containers();
  range.max = 52;
  await engine.containers();
  expect(versions).toEqual(["1.41", "1.56", "1.56", "1.56", "1.52"]);
});

test("a refused version is never taken for a missing image, or for the end of the events", async () => {
  const image = await engineSpeaking({ min: 44, max: 56 }, () => [200, { Id: "sha256:1" }]);
  expect((await image.engine.image("app"))?.id).toBe("sha256:1");
  const { engine } = await engineSpeaking({ min: 44, max: 56 }, () => [200, { Action: "die", Actor: { ID: "1" } }]);
  await expect(engine.events(undefined, new AbortController().signal)).resolves.toBeDefined();
});

test("a request that is wrong in every version changes nothing", async () => {
  const answer = (route: string) => (route.startsWith("/images/") ? [400, {}] : [200, []]);
  const { engine, versions } = await engineSpeaking({ min: 24, max: 51 }, answer);
  expect(await engine.image("Not An Image")).toBeUndefined();
  await engine.containers();
  expect(versions).toEqual(["1.41", "1.51", "1.41"]);
});

test("an error gives the engine's own words, and a redirect is no answer", async () => {
  const answer = (route: string) => (route === "/volumes/db" ? [409, { message: "volume is in use" }] : [301, ""]);
  const { engine } = await engineSpeaking({ min: 12, max: 41 }, answer);
  await expect(engine.removeVolume("db")).rejects.toThrow("The Docker engine answered 409: volume is in use.");
  await expect(engine.exists("volume", "other")).rejects.toThrow("answered 301");
});

test.each([
  ["containers", {}],
  ["containers", [{ Status: "Up", State: "running" }]],
  ["inspect", null],
  ["inspect", { Id: "1", Config: { Env: ["A=hunter2"] } }],
  ["image", { Id: 1 }],
  ["removeNetwork", 0],
  ["history", {}],
  ["volume", { Driver: "local" }],
])("%s names the answer %j as the engine's fault", async (call, body) => {
  const { engine } = await engineSpeaking({ min: 12, max: 41 }, () => [200, body]);
  await expect(engine[call]("a", 0)).rejects.toMatchObject({
    code: "ENGINE_UNAVAILABLE",
    message: expect.stringMatching(/is not one that tugd can read\.$/),
  });
});

test("an engine's long reason is cut between words", async () => {
  const { engine } = await engineSpeaking({ min: 12, max: 41 }, () => [500, { message: `no ${"a".repeat(5000)}` }]);
  await expect(engine.info()).rejects.toThrow("answered 500: no ….");
});
