import { resolve } from "node:path";
import type { Command } from "commander";
import { attempt } from "../../core/attempt.ts";
import { tokenIn } from "../../core/decode.ts";
import { Failure, toFailure } from "../../core/failure.ts";
import { VERSION } from "../../core/version.ts";
import { systemDisk as disk } from "../../platform/disk.ts";
import { installationAt } from "../../platform/installation.ts";
import { type ProcessResult, runProcess } from "../../platform/run-process.ts";
import { hubApi } from "../../protocol/routes/hub.ts";
import { commandLog, type JsonFlag, print, runnable } from "../command.ts";
import { changeContexts } from "../login/contexts.ts";
import { hidden, hubServer, withAccess } from "../operator/connect.ts";
import { allowLowPorts, checkRuntime, installProgram, removeOlderVersions, UNIT } from "./install-files.ts";
import {
  type InstallFlags,
  planService,
  type Service,
  type Services,
  serviceIn,
  settingsWith,
} from "./install-plan.ts";
import { addTransportFlags, givenCertificates, planTransport } from "./transport-flags.ts";

const SETTINGS = "/etc/default/tugd-hub";
const DATA_DIR = "/var/lib/tugd-hub";
const CONTEXT = "admin@this-host";
/** A little above the unit's own limit on a start. */
const START_MS = 16 * 60_000;

export function define(command: Command): void {
  runnable(
    command,
    "tugd hub install --public-url https://hub.example.com",
    "tugd hub install   # from a newer package: upgrades the hub, and keeps its settings",
  ).action(run);
  addTransportFlags(command, { forInstall: true });
}

async function run(given: InstallFlags & JsonFlag): Promise<void> {
  const log = commandLog();
  const installation = installationAt();
  await checkHost();
  checkRuntime(installation);
  const settings = String((await disk.read(SETTINGS)) ?? "");
  const before = serviceIn(settings);
  const services = planService(withWholePaths(given), before);
  await givenCertificates(services[0].flags, planTransport(services[0].flags));

  process.umask(0o022);
  await installProgram(installation);
  const service = await startFirstOf(services, settings).catch(async (error: unknown) => {
    // A slip in a flag must not leave a hub that ran stopped.
    if (before && !(await start(before, settings))) log.warn("The hub runs again with its earlier settings.");
    if (!before) await undoFirstStart(settings);
    throw error;
  });
  await systemctl("enable", UNIT);
  await removeOlderVersions(installation);

  const { publicUrl: url, acme, tls, formerUrls } = planTransport(service.flags);
  const certificate = acme ? "acme" : tls;
  log.info(`The hub ${VERSION} runs as ${UNIT}, at ${url}. Its data is in ${DATA_DIR}.`);
  if (certificate === "own") log.info("It uses its own CA. Nodes and logins pin that, and a browser warns of it.");
  if (formerUrls.length > 0) log.info(`It still serves the nodes that know it as ${formerUrls.join(", ")}.`);
  // An upgrade must not leave one more admin's token behind each time.
  const isUpgrade = before !== undefined && given.publicUrl === undefined;
  const login = await logIn(service, { withLine: !isUpgrade }).catch((error: unknown) => {
    log.warn(
      `There is no login line: ${toFailure(error).message} Make one with \`tugd token create NAME --role admin\`.`,
    );
  });
  if (login) log.info("You are logged in here. This line logs another machine in, once and within an hour:");
  if (isUpgrade) log.info("`tugd node list` shows the nodes that are behind it.");
  print(given, { url, certificate, data_dir: DATA_DIR, login: login ?? null }, login ?? "");
}

async function checkHost(): Promise<void> {
  if (process.getuid?.() !== 0) {
    throw new Failure("INSTALL_FAILED", "Installing a service needs root.", { remedy: "Run it again with sudo." });
  }
  if (await disk.stat("/run/systemd/system")) return;
  throw new Failure("INSTALL_FAILED", "This host does not run systemd.", {
    remedy: "Have your own supervisor run `tugd hub serve`.",
  });
}

/** The service has another working folder. */
function withWholePaths(flags: InstallFlags): InstallFlags {
  const files = (["tlsCert", "tlsKey", "tlsCa"] as const).flatMap((name) =>
    flags[name] ? [[name, resolve(flags[name])]] : [],
  );
  return { ...flags, ...Object.fromEntries(files) };
}

async function startFirstOf([service, fallback]: Services, settings: string): Promise<Service> {
  const log = commandLog();
  const { acme } = planTransport(service.flags);
  if (acme)
    log.info(`Starting the hub with a certificate from ${new URL(acme.directory).host}, under that CA's terms.`);
  const complaint = await start(service, settings);
  if (!complaint) return service;
  if (!fallback) {
    throw new Failure("INSTALL_FAILED", `The hub did not start. ${complaint}`, {
      remedy: `\`journalctl -u ${UNIT}\` has its log.`,
    });
  }
  log.warn(complaint);
  log.warn(
    "Going on with the hub's own CA. For a public certificate, run this again with --acme before you add nodes.",
  );
  return startFirstOf([fallback], settings);
}

/** Gives what the hub said if it did not start. */
async function start(service: Service, settings: string): Promise<string | undefined> {
  const { port, formerPorts, acme } = planTransport(service.flags);
  await disk.write(SETTINGS, settingsWith(settings, service), (await disk.stat(SETTINGS))?.mode ?? 0o600);
  await allowLowPorts(Math.min(port, ...formerPorts, acme?.http?.port ?? port) < 1024);
  await systemctl("daemon-reload");
  const since = `--since=@${(Date.now() / 1000).toFixed(3)}`;
  const started = await systemctl("restart", UNIT);
  if (started.ok) return undefined;
  await program("journalctl", "--sync");
  // Not --lines, which beside --since gives the first lines.
  const { stdout } = await program("journalctl", "--identifier=tugd-hub", since, "--output=cat", "--quiet");
  const last = stdout.trim().split("\n").at(-1) ?? "";
  return String(attempt(() => JSON.parse(last).msg) ?? (last || started.stderr.trim())).replace(/^[A-Z_]+: /, "");
}

async function undoFirstStart(settings: string): Promise<void> {
  await systemctl("stop", UNIT);
  await (settings === "" ? disk.remove(SETTINGS) : disk.write(SETTINGS, settings, 0o600));
}

function program(...argv: string[]): Promise<ProcessResult> {
  return runProcess({ argv, env: { PATH: process.env.PATH ?? "/usr/bin:/bin" }, timeoutMs: START_MS });
}

function systemctl(...args: string[]): Promise<ProcessResult> {
  return program("systemctl", ...args);
}

/** By loopback where that works, for many a host cannot reach its own public address. */
async function localAccess({ flags }: Service): Promise<{ hub: string; ca?: string | undefined }> {
  const transport = planTransport(flags);
  const { host, port, tls, publicUrl } = transport;
  if (tls === "given") return { hub: publicUrl, ca: (await givenCertificates(flags, transport)).ca };
  const name = ["0.0.0.0", "::"].includes(host) ? "127.0.0.1" : host.includes(":") ? `[${host}]` : host;
  if (tls === "none") return { hub: `http://${name}:${port}` };
  return { hub: `https://${name}:${port}`, ca: String(await disk.read(`${DATA_DIR}/ca.pem`)) };
}

/** Logs this user in with the first token, and gives a line for another admin's. */
async function logIn(service: Service, { withLine }: { withLine: boolean }): Promise<string | undefined> {
  const token = tokenIn(await disk.read(`${DATA_DIR}/admin.token`));
  if (!token) throw new Failure("NOT_FOUND", `${DATA_DIR}/admin.token is gone.`);
  const local = await localAccess(service);
  const context = { name: CONTEXT, token, ...local, insecure_http: local.hub.startsWith("http:") || undefined };
  return withAccess({ url: context.hub, token: hidden(token), server: await hubServer({}, context) }, async (hub) => {
    const taken = (await hub.call(hubApi.listTokens)).tokens.map(({ name }) => name);
    await changeContexts(({ all }) => ({
      current: CONTEXT,
      all: [...all.filter(({ name }) => name !== CONTEXT), context],
    }));
    if (!withLine) return undefined;
    let name = "owner";
    for (let number = 2; taken.includes(name); number++) name = `owner-${number}`;
    return (await hub.call(hubApi.createToken, { body: { name, role: "admin" } })).login;
  });
}
