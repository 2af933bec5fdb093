import { Host, type Mode } from "./host/host.ts";
import { Hubs } from "./hub/hubs.ts";
import type { World } from "./kernel/world.ts";
import { Network } from "./network.ts";

const MODES = { daemon: 2, timer: 2, nat: 1 };

/** All the machines of one run. The seed decides what kind each is. */
export class Fleet {
  readonly network: Network;
  readonly hubs: Hubs;
  readonly hosts: Host[];
  readonly production: boolean;
  /** The nodes have `volumes_on_absent: purge`, so a plain `down` gives up the data too. A move does not. */
  readonly purgesAbsent: boolean;

  constructor(readonly world: World) {
    const { random, steering } = world;
    this.production = steering.production ?? random.chance(0.5);
    this.purgesAbsent = random.chance(0.3);
    this.network = new Network(world);
    this.hubs = new Hubs(world, this.network, random.chance(0.3) ? 2 : 1);
    const names = random.chance(0.5) ? ["a", "b", "c"] : ["a", "b"];
    this.hosts = names.map(
      (name) => new Host(world, name, random.weighted<Mode>(steering.modes ?? MODES), this.network, this.purgesAbsent),
    );
    const modes = this.hosts.map(({ name, mode }) => `${name} is a ${mode}`).join(", ");
    world.trace("fleet", `${modes}; ${this.hubs.instances.length} hubs; production: ${this.production}`);
  }

  get machines() {
    return [...this.hosts, ...this.hubs.instances];
  }

  host(name: string | undefined) {
    return this.hosts.find((host) => host.name === name);
  }
}
