// A whole `tugd tick` that finds nothing to do, with 5 stacks and with 50.
import { tugdArgv } from "../../lab/cli.ts";
import { must, succeeded } from "../../lab/process.mjs";
import { atMost, figure, inTurns, median } from "../figures.mjs";
import { publish, stackDir, stackNames, startHubWithSecret, startNode } from "../scene.mjs";

/** Timed by a shell, because a fork of this large process would add the same few milliseconds to both sides. */
const TIMED = 'TIMEFORMAT="%3R %3U %3S"; { time "$@" >/dev/null 2>&1; } 2>&1';

async function timed(argv, { env }) {
  const [wall, user, system] = (await must(["bash", "-c", TIMED, "bash", ...argv], { env })).split(" ").map(Number);
  return { wallMs: wall * 1000, cpuMs: (user + system) * 1000 };
}

async function nodeWithStacks(hub, count) {
  const nodeId = `with-${count}`;
  const host = await startNode(hub, nodeId);
  for (const stack of stackNames(count)) await publish(hub, stackDir(`${nodeId}-${stack}`, 1), "--node", nodeId);
  const { stacks } = succeeded(await host.tugd(["tick", "--json"]), "The first tick").json();
  if (stacks.filter(({ result }) => result === "applied").length !== count) throw new Error("A stack was not applied.");
  return host;
}

export async function measure({ small }) {
  const hub = await startHubWithSecret();
  const many = small ? 10 : 50;
  const few = await nodeWithStacks(hub, 5);
  const full = await nodeWithStacks(hub, many);
  const runs = await inTurns(small ? 5 : 31, [
    () => timed([process.execPath, "-e", "0"], few),
    () => timed(tugdArgv(["tick"]), few),
    () => timed(tugdArgv(["tick"]), full),
  ]);
  const [bare, five, fifty] = runs.map((own) => median(own.map(({ wallMs }) => wallMs)));
  return [
    figure("node -e 0", bare, "ms"),
    figure("idle tick, 5 stacks", five, "ms"),
    figure("its CPU time", median(runs[1].map(({ cpuMs }) => cpuMs)), "ms"),
    figure(`idle tick, ${many} stacks`, fifty, "ms"),
    atMost(5, "5 stacks, against node -e 0", five / bare, "×"),
    atMost(2, `${many} stacks, against 5`, fifty / five, "×"),
  ];
}
