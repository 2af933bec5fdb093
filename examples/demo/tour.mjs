import { randomBytes } from "node:crypto";
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { projectDir } from "../../packaging/checkout.mjs";
import { freePort, run, start, succeeded, until, untilReady } from "../../test/lab/process.mjs";
import { trackedDir } from "../../test/lab/track.mjs";
import { findOrStartEngine } from "./engine.mjs";

const cli = [process.execPath, join(projectDir, "dist/tugd.cjs")];
const indented = (text) => text.trimEnd().replace(/^/gm, "  ");
const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** Takes the example stack from a folder to a running container, through a hub and a node. */
export async function tour({ say, keep }) {
  const { dir } = trackedDir();
  mkdirSync(join(dir, "node"), { mode: 0o700 });
  const engine = await findOrStartEngine(dir, say);
  const listen = `127.0.0.1:${await freePort()}`;
  const settings = {
    DOCKER_HOST: engine.env.DOCKER_HOST,
    TUGD_HUB: `http://${listen}`,
    TUGD_CONFIG: join(dir, "agent.yaml"),
    TUGD_STATE_DIR: join(dir, "node"),
  };
  const env = { ...engine.env, ...settings };

  function background(line) {
    say(`\n$ tugd ${line.join(" ")} &`);
    return start([...cli, ...line], { env });
  }

  async function tugd(line, { input, quiet } = {}) {
    say(`\n$ tugd ${line}`);
    const result = succeeded(await run([...cli, ...line.split(" ")], { env, input, cwd: projectDir }), `tugd ${line}`);
    if (!quiet && result.output) say(indented(result.output));
    return result;
  }

  const hub = background(["hub", "serve", "--data-dir", join(dir, "hub"), "--listen", listen]);
  await untilReady(hub, "The hub", async () => (await fetch(`${env.TUGD_HUB}/healthz`)).ok);
  env.TUGD_TOKEN = readFileSync(join(dir, "hub/admin.token"), "utf8").trim();

  const port = await freePort();
  await tugd("env add demo --no-production");
  const added = await tugd("node add node-1 --env demo --json", { quiet: true });
  await tugd("enroll", { input: added.json().join });
  await tugd("secret set hello/api --key token --env demo", { input: randomBytes(16).toString("hex") });
  const publish = `publish examples/hello --env demo --stack ${engine.stack} --var IMAGE=${engine.image} --var PORT=${port}`;
  await tugd(publish);
  await tugd("tick", { quiet: true });
  await tugd("status");
  await tugd("fleet");

  const url = await engine.urlOf(port);
  const page = await until(async () => (await fetch(url)).text(), { what: "the stack's page" });
  say(`\n$ curl ${url}\n${indented(page)}`);
  if (!page.includes("it has 32 characters")) throw new Error("The secret did not reach the container.");
  await swapUnderLoad({ engine, tugd, say });
  if (!keep) return;

  background(["agent"]);
  const exports = Object.entries({ ...settings, TUGD_TOKEN: env.TUGD_TOKEN }).map(
    ([name, value]) => `export ${name}=${quoted(value)}`,
  );
  const lines = [...exports, `export PATH=${quoted(join(dir, "bin"))}:"$PATH"`, ""];
  symlinkSync(cli[1], join(dir, "bin/tugd"));
  writeFileSync(join(dir, "env.sh"), lines.join("\n"), { mode: 0o600 });
  say(`\nLeft running: the page at ${url} and the hub at ${env.TUGD_HUB}. To go on:`);
  say(indented([`. ${join(dir, "env.sh")}`, "tugd status", `tugd ${publish} --var GREETING=Ahoy --wait`].join("\n")));
  say(`To remove it all:\n  kill ${process.pid}`);
}

/** Deploys a new version of a web service while a client keeps it busy. */
async function swapUnderLoad({ engine, tugd, say }) {
  const port = await freePort();
  async function deploy(version, options) {
    const vars = `--var IMAGE=${engine.image} --var PORT=${port} --var VERSION=${version}`;
    await tugd(`publish examples/swap --env demo --stack ${engine.stack}-swap ${vars}`, { quiet: true });
    await tugd("tick", options);
  }
  await deploy(1, { quiet: true });
  say("\nNow a client sends 100 requests a second, while the next version is deployed.");
  const paths = JSON.stringify({ web: { url: `http://127.0.0.1:${port}/` } });
  const client = start(engine.beside([process.execPath, join(projectDir, "test/lab/web/load.cjs"), paths]));
  await untilReady(client, "The client", () => client.stdout.includes("ready"));
  await deploy(2);
  const { sent, failed, versions } = JSON.parse((await client.stop()).stdout.replace("ready", "")).web;
  say(`\n${failed} of ${sent} requests failed, and they saw the versions ${versions.join(" and ")}.`);
}
