import { parseDurationMs } from "../../../src/core/duration.ts";
import { registryIn } from "../host/registry.ts";
import { storageIn } from "../host/restic.ts";
import { migrateOnce } from "../hub/hubs.ts";
import { enterWorld, leaveWorld } from "../kernel/platform.ts";
import { World } from "../kernel/world.ts";
import { Network } from "../network.ts";
import { KitHost, offer, type Release, signatureOf } from "./kit-host.ts";
import { StoryHub } from "./story-hub.ts";
import { StoryNode } from "./story-node.ts";

const LONGEST_MS = 24 * 3_600_000;
const LOOK_EVERY_MS = 250;
const LAST_LINES = 60;

export interface Setting {
  readonly production?: boolean;
  /** Whether `node` is enrolled. Without a hub it has no config, and runs what `apply` gives it. */
  readonly enrolled?: boolean;
  /** Decides the latencies and the ids. */
  readonly seed?: number;
}

export type Story = Awaited<ReturnType<typeof begin>>;

async function begin(world: World, lines: string[], { production = false, enrolled = true }: Setting) {
  const { scheduler } = world;
  const network = new Network(world);
  const hub = new StoryHub(world, network);
  const cues = new Set<{ cue: RegExp; action: () => void }>();
  world.onTrace = (who, text) => {
    for (const waiting of cues) {
      if (waiting.cue.test(`${who} ${text}`) && cues.delete(waiting)) scheduler.after(0, waiting.action);
    }
  };
  world.onText = (place, text) => {
    if ([...hub.secretValues].some((value) => text.includes(value)))
      world.violate("secrets", `A secret is in ${place}.`);
    if (place.startsWith("the log") && text.includes("INTERNAL")) world.violate("named failures", `${place}: ${text}`);
  };

  /** `fields` go into the hub's request, such as `labels`. */
  async function addNode(name: string, fields = {}, env = "prod") {
    const node = new StoryNode(world, name, network);
    await node.enrol((await hub.call("POST", `/v1/envs/${env}/nodes`, { node_id: name, ...fields })).join);
    return node;
  }

  if (enrolled) await hub.start(production);
  return {
    world,
    network,
    hub,
    /** The node "a". */
    node: enrolled ? await addNode("a") : new StoryNode(world, "a", network),
    addNode,
    /** For upgrades: runs a node's agent as the install line would, and gives the hub signed packages. */
    kit: {
      install: (node: StoryNode, release) => new KitHost(node, network, release),
      offer: (release: Release, signing?) => offer(hub, release, signing),
      signatureOf,
    },
    registry: registryIn(world),
    /** Where backups go. */
    storage: storageIn(world),
    /** Lets time pass, such as "90s" or "1h". */
    wait: (duration: string) => scheduler.sleep(parseDurationMs(duration)),
    async until(condition: () => unknown, within = "10m") {
      const deadlineMs = world.nowMs + parseDurationMs(within);
      while (!(await condition())) {
        if (world.nowMs > deadlineMs) throw new Error(`Not within ${within}: ${condition}`);
        await scheduler.sleep(LOOK_EVERY_MS);
      }
    },
    /** Acts once, just after the next line of the trace that matches. The story fails if none does. */
    when: (cue: RegExp, action: () => void) => void cues.add({ cue, action }),
    /** The logs, requests and engine events so far. */
    trace: () => lines.join("\n"),
    async end() {
      if (cues.size > 0) throw new Error(`This never happened: ${[...cues].map(({ cue }) => cue)}`);
    },
  };
}

let migrated: Promise<void> | undefined;

function migrate() {
  const workshop = new World(0);
  enterWorld(workshop);
  return workshop.scheduler.drive(migrateOnce(workshop)).finally(leaveWorld);
}

/** A story that fails shows the end of its trace. With `TRACE=1`, every story shows all of it. */
export async function tell(story: (story: Story) => Promise<void>, setting: Setting) {
  migrated ??= migrate();
  await migrated;
  const lines: string[] = [];
  const world = new World(setting.seed ?? 1, (line) => lines.push(line));
  const check = () => {
    if (world.violation) throw world.violation;
    if (world.nowMs > LONGEST_MS) throw new Error("The story does not end.");
  };
  const whole = async () => {
    const begun = await begin(world, lines, setting);
    await story(begun);
    await begun.end();
  };
  let shown = 0;
  enterWorld(world);
  try {
    await world.scheduler.drive(whole(), check);
  } catch (error) {
    shown = LAST_LINES;
    throw error;
  } finally {
    leaveWorld();
    if (process.env.TRACE) shown = lines.length;
    if (shown > 0) console.error(lines.slice(-shown).join("\n"));
  }
}
