import { join } from "node:path";
import { onTestFinished, test } from "vitest";
import { VERSION } from "../../src/core/version.ts";
import { readableFormats } from "../../src/node/upgrade/formats.ts";
import { writeProof, writeRecord } from "../../src/node/upgrade/record.ts";
import { outcomeOf } from "../../src/node/upgrade/verdict.ts";
import { systemDisk } from "../../src/platform/disk.ts";
import { fixture, realPlan, stateOf } from "../handoff/terraform/fixtures.ts";
import { tugdArgv } from "../lab/cli.ts";
import { composeBinary, image, must, projectDir, start, startHost, tempDir, until, withRestic } from "../lab/index.ts";

// All of it happens in a test host's own /run, so that no stored path is one of the machine that made the sample.
const ROOT = "/run/sample";

const compose = (name: string, more: object = {}) =>
  JSON.stringify({
    name,
    services: { app: { image, init: true, command: "sleep 600", network_mode: "none", ...more } },
  });
const idsOf = (plan) =>
  Object.fromEntries(plan.resource_changes.map(({ address, change }) => [address, change.before.id]));

const inputs = {
  "shop/compose.yaml": compose("shop", {
    environment: { PASSWORD: "${PASSWORD}", SITE: "${SITE}" },
    user: "1000",
    volumes: ["./site.conf:/site.conf:ro", "./uploads:/uploads"],
  }),
  "shop/tugd.yaml":
    "secrets: {PASSWORD: {path: db, key: password}}\nvars: [SITE]\nsettle_s: 0\nbackup: {repository: /run/repository, password: '${PASSWORD}'}\n",
  "shop/.env": "COMPOSE_PORT_HTTP=8081\n",
  "shop/site.conf": "listen 80\n",
  "shop/uploads/seed.txt": "seed\n",
  "db/compose.yaml": compose("db", { healthcheck: { test: "test -f /never", interval: "1s", retries: 9999 } }),
  "db/tugd.yaml": "healthy_timeout_s: 280\n",
  "blog/compose.yaml": compose("blog"),
  "wiki/compose.yaml": compose("wiki"),
  "plan.yaml": "deployments: {db: {instances: [{node: web-1}]}}\n",
  "state.json": JSON.stringify(stateOf(idsOf(realPlan("tofu-release")))),
  "release.json": fixture("terraform/tofu-release.json"),
  "zero-change.json": fixture("terraform/tofu-zero-change.json"),
};

async function openWorkshop() {
  const host = await startHost({ engine: "machine", buildx: false });
  onTestFinished(() => host.stop());
  const env = {
    ...host.env,
    ...withRestic(host.env),
    TUGD_CONFIG: `${ROOT}/agent.yaml`,
    TUGD_STATE_DIR: `${ROOT}/node`,
    TUGD_TOKEN: "",
  };
  const inRoot = (script: string, argv: string[] = []) =>
    host.namespace.confined(["sh", "-ec", `mkdir -p ${ROOT}; cd ${ROOT}; ${script}`, "sh", ...argv]);
  const sh = (script: string, argv?: string[], input?: string) => must(inRoot(script, argv), { env, input });
  await sh('cp -r "$1" /run/in', [tempDir(inputs)]);
  return {
    host,
    env,
    sh,
    tugd: async (line: string, input?: string) => JSON.parse(await sh('"$@" --json', tugdArgv(line.split(" ")), input)),
    /** Starts a command that goes on running, and gives what stops it. */
    serve(line: string) {
      const pidFile = `/run/${line.split(" ")[0]}.pid`;
      const server = start(inRoot(`echo $$ > ${pidFile}; exec "$@"`, tugdArgv(line.split(" "))), { env });
      const stop = (signal: string) => Promise.all([sh(`kill -${signal} $(cat ${pidFile})`), server.exited]);
      return { output: () => server.output, stop };
    },
  };
}

/** An upgrade needs systemd, so these are written by its functions and not by a command. */
async function filesOfTrial() {
  const place = { disk: systemDisk, stateDir: tempDir() };
  const stacks = { shop: { healthy: true } };
  const trial = {
    ...{ id: "ro-sample", mode: "daemon", boot_id: "sample", deadline_ms: 180_000, steady_ms: 15_000, begun: true },
    ...{ stacks, formats: readableFormats(), verdict: { kind: "failed", reason: "it was restarted" } },
    from: { version: VERSION, folder: `${VERSION}-sample` },
    to: { version: "9.0.0", folder: "9.0.0-sample", build: "sample" },
  } as const;
  await writeRecord(place, { failed: ["sample"], trial, outcome: outcomeOf(trial, trial.verdict) });
  await writeProof(place, { pid: 1, beat: 1, checked_in: true, stacks });
  return place.stateDir;
}

test(`makes the sample of ${VERSION}`, { timeout: 900_000 }, async () => {
  const { host, env, sh, tugd, serve } = await openWorkshop();
  const hub = serve(`hub serve --data-dir ${ROOT}/hub`);
  await until(() => hub.output().includes("Listening on"));
  env.TUGD_TOKEN = await sh("cat hub/admin.token");
  await tugd("env add prod");
  await Promise.all([
    tugd("secret set db --key password --env prod", "sample-password"),
    tugd("var set SITE=sample --env prod"),
    tugd("keygen -o signing.key"),
    tugd("pack /run/in/shop -o bundle.tgz"),
    tugd("handoff inventory --stack wiki --state-json /run/in/state.json --destination inventory.json"),
    ...["blog", "wiki"].map((name) => sh(`"$1" -f /run/in/${name}/compose.yaml up -d`, [composeBinary("newest")])),
  ]);
  const joinString = (await tugd("node add web-1 --env prod --placement")).join;
  await sh("cat > join.txt", [], joinString);
  await tugd("enroll", joinString);
  await sh("echo 'allowed_host_paths: [/run/repository]' >> agent.yaml");
  await sh("cp node/bootstrap.jwt grant.jwt");

  const agent = serve("agent");
  const verify = (phase: string) =>
    tugd(
      `handoff verify --phase ${phase} --inventory inventory.json --plan-json /run/in/${phase}.json --destination ${phase}-plan.receipt.json`,
    );
  await Promise.all([
    tugd("pack /run/in/shop -o signed-bundle.tgz --sign signing.key"),
    verify("release"),
    verify("zero-change"),
    tugd("adopt blog --yes").then(() => tugd("pause blog")),
    tugd("adopt wiki --yes").then(() => tugd("handoff release wiki --yes --destination release.receipt.json")),
    until(async () => (await tugd("placement show --env prod")).nodes["web-1"] !== undefined),
  ]);
  await tugd(
    "handoff seal --inventory inventory.json --release-plan release-plan.receipt.json --rollback-plan zero-change-plan.receipt.json --release-receipt release.receipt.json --destination transition.receipt.json",
  );
  await tugd("publish /run/in/shop --env prod --sign signing.key --lockstep --wait");
  await tugd("snapshot create shop");
  await tugd("backup create shop");
  await sh(
    "RESTIC_PASSWORD=sample-password restic -r /run/repository --no-cache restore latest --include /backup.json --target node/backup",
  );

  // `db` never gets healthy, so the agent is killed with a deploy under way and a reservation in its mirror.
  await tugd("placement apply /run/in/plan.yaml --env prod");
  await tugd("publish /run/in/db --env prod");
  await until(async () => (await host.containerIds("db")).length > 0);
  await agent.stop("KILL");
  await sh('cp "$1"/* node/', [await filesOfTrial()]);
  await Promise.all([tugd("hub backup hub.backup"), tugd("hub backup hub-without-key.backup --without-key")]);
  await hub.stop("TERM");
  await sh("rm hub/hub.reserve");

  const archive = join(projectDir, `test/fixtures/formats/${VERSION}.tar.gz`);
  await sh('tar --sort=name --numeric-owner -czf "$1" *', [archive]);
});
