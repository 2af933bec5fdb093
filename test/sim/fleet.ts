import { Host, type Mode } from "./host/host.ts";
import { Hubs } from "./hub/hubs.ts";
import type { World } from "./kernel/world.ts";
import { Network } from "./network.ts";

const MODES = { daemon: 2, timer: 2, nat: 1 };
const SELECTING = { all: 6, mixed: 1.5, exact: 2.5 };

/** All the machines of one run. The seed decides what kind each is. */
export class Fleet {
  readonly network: Network;
  readonly hubs: Hubs;
  readonly hosts: Host[];
  readonly production: boolean;
  /** The nodes have `volumes_on_absent: purge`, so a plain `down` gives up the data too. A move does not. */
  readonly purgesAbsent: boolean;
  /**
   * How `web` gets its nodes. `all`: by orders with no selector. `mixed`: by labels too. `exact`: by labels, and with
   * no rollout, rollback or fence, so that the rules alone say what each node must run.
   */
  readonly selecting: keyof typeof SELECTING;
  /** Those that have yet to be added to the hub. */
  readonly latecomers: Set<Host>;
  /** By node and stack: how often a container has exited with an error that nobody asked for. */
  readonly crashes: Record<string, number> = {};
  /** Node and sha, for each crash loop that a check-in has told of. */
  readonly toldLoops = new Set<string>();

  constructor(readonly world: World) {
    const { random, steering } = world;
    this.production = steering.production ?? random.chance(0.5);
    this.purgesAbsent = random.chance(0.3);
    this.network = new Network(world);
    this.hubs = new Hubs(world, this.network, random.chance(0.3) ? 2 : 1);
    this.selecting = random.weighted(steering.selecting ?? SELECTING);
    const late = steering.lateNode ?? random.chance(this.selecting === "all" ? 0.1 : 0.5);
    const names = late || random.chance(0.4) ? ["a", "b", "c"] : ["a", "b"];
    this.hosts = names.map(
      (name) => new Host(world, name, random.weighted<Mode>(steering.modes ?? MODES), this.network, this.purgesAbsent),
    );
    this.latecomers = new Set(late ? this.hosts.slice(-1) : []);
    const modes = this.hosts.map(({ name, mode }) => `${name} is a ${mode}`).join(", ");
    world.trace(
      "fleet",
      `${modes}; ${this.hubs.instances.length} hubs; production: ${this.production}; ${this.selecting}`,
    );
  }

  get machines() {
    return [...this.hosts, ...this.hubs.instances];
  }

  host(name: string | undefined) {
    return this.hosts.find((host) => host.name === name);
  }
}
