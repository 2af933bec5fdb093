import assert from "node:assert/strict";
import fc from "fast-check";
import { isFailure } from "../../../src/core/failure.ts";
import { server } from "../../sim/scenario/project.ts";
import type { Story } from "../../sim/scenario/story.ts";
import type { Fuzzer } from "../fuzzer.ts";
import { anyJson, expand, lists, MIB, objects, placesIn, replacing, type Text, word } from "../texts.ts";

/** Files and places are counted round those that the node has, so that new ones are fuzzed with no change here. */
interface Harm {
  /** Or the end of its path. */
  readonly file: number | string;
  readonly place?: number;
  /** With neither, the value at `place` is left out. */
  readonly json?: Text;
  readonly cutAt?: number;
  /** The agent was killed in the middle of a deploy. */
  readonly midway: boolean;
}

const STATE_DIR = "/var/lib/tugd";

const project = (version: string) => ({
  services: {
    web: server(version, { environment: { PASSWORD: "$PASSWORD" }, volumes: ["./data:/data", "./conf:/conf:ro"] }),
    db: server("1", { volumes: ["rows:/rows"] }),
  },
  top: { volumes: { rows: {} } },
  manifest: { secrets: { PASSWORD: { path: "db" } } },
  files: { "data/seed": "first", "conf/site": version },
});

async function story({ hub, node, when, wait }: Story, harm: Harm) {
  await hub.setSecret("db", "fuzzed-password-1");
  await hub.publish(project("1"));
  assert.equal((await node.tick()).result, "applied");
  const written = `${node.paths().data}/data/seed`;
  assert.equal(node.files.text(written), "first");
  node.files.store(written, "written by the container");
  await hub.publish(project("2"));
  if (harm.midway) when(/engine: start shop-web/, () => node.kill());
  assert.equal((await node.tick()).result, harm.midway ? "killed" : "applied");
  await wait("10s");

  const paths = [...node.files.walk(STATE_DIR)].map(([path]) => path).filter((path) => /\.json$/.test(path));
  const { file } = harm;
  const path =
    typeof file === "string" ? paths.findLast((one) => one.endsWith(file)) : paths.sort()[file % paths.length];
  const text = node.files.text(path);
  const places = placesIn([JSON.parse(text)]).length;
  const edited = () => expand(replacing(JSON.parse(text), (harm.place ?? 0) % places, harm.json));
  node.files.require(path).data = Buffer.from(
    harm.cutAt === undefined ? edited() : text.slice(0, harm.cutAt % text.length),
  );

  /** A command may refuse, but by name. */
  async function named(command: Promise<{ failures?: { code: string }[]; outcomes?: object[] } | undefined>) {
    const result = await command.catch((error) => assert(isFailure(error) && error.code !== "INTERNAL", error));
    assert.doesNotMatch(JSON.stringify(result ?? ""), /"INTERNAL"/, path);
  }
  await named(node.status());
  await named(node.tick());
  node.crash("db");
  await named(node.tick());
  await hub.order("rollback").catch(() => undefined);
  await named(node.tick());
  await hub.publish(project("3"));
  for (const pause of ["1s", "20m", "2h"]) {
    await wait(pause);
    await named(node.tick({ prune: true }));
  }
  const last = await node.tick().catch(() => undefined);
  if (last?.exitCode === 0) assert.deepEqual(node.running(), { web: "3", db: "1" }, `${path} ${JSON.stringify(last)}`);
  assert.equal(node.files.text(written), "written by the container", path);
}

const midway = fc.boolean();
const whole = (file: string, json: Text): Harm => ({ file, json, midway: false });

export const states: Fuzzer<Harm> = {
  name: "any state file gives named failures at most, and never a silent outage, lost data or a shown secret",
  codes: [],
  runs: 20,
  inputs: fc.oneof(
    {
      weight: 9,
      arbitrary: fc.record({
        file: fc.nat(999),
        place: fc.nat(999),
        json: fc.option(anyJson, { nil: undefined }),
        midway,
      }),
    },
    { weight: 1, arbitrary: fc.record({ file: fc.nat(999), cutAt: fc.nat(9999), midway }) },
  ),
  extremes: {
    "a journal 100,000 deep": whole("shop/state.json", objects(100_000)),
    "a model 100,000 deep": whole("model.json", [
      '{"format":1,"model":{"services":{"web":{"x":',
      ...lists(100_000),
      "}}}}",
    ]),
    "a model whose mounts are a number": whole("model.json", [
      '{"format":1,"model":{"name":"shop","services":{"web":{"volumes":0}}}}',
    ]),
    "a release of 9 MiB": whole("release.json", word("a", 9 * MIB)),
  },
  async check(harm) {
    const { tell } = await import("../../sim/scenario/story.ts");
    await tell((begun) => story(begun, harm), {});
  },
};
