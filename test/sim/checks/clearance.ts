import { stackPaths } from "../../../src/node/stack/state/paths.ts";
import type { Fleet } from "../fleet.ts";
import type { Box } from "../host/dockerd.ts";
import { type Host, STATE_DIR } from "../host/host.ts";
import type { Message } from "../network.ts";
import { type Version, versionNamed } from "../stacks.ts";

/** No lockstep switch without clearance. */
export class Clearances {
  /** Rollout, node and boot. */
  readonly #confirmed = new Set<string>();
  /** Node and version. */
  readonly #checked = new Set<string>();
  readonly #seen = new Set<string>();
  readonly #unchecked: { host: Host; version: Version }[] = [];

  constructor(
    private readonly fleet: Fleet,
    private readonly gated: Set<string>,
  ) {}

  noteAnswer({ path, body }: Message, status: number) {
    if (status !== 200 || !path.endsWith("/confirmations")) return;
    const { operation, node, boot_id } = JSON.parse(`${body}`);
    this.#confirmed.add(`${operation} ${node} ${boot_id}`);
  }

  noteOrder(host: Host, { id, service, environment }: Box) {
    const version = versionNamed(environment.VERSION);
    // A placeholder runs no version.
    if (!version) return;
    // A node that has been through the switch may repair that release, or go back to it.
    const key = `${host.name} ${version.name}`;
    const switched = this.#checked.has(key) && host.journal(version.stack)?.history.includes(version.sha);
    if (!this.gated.has(version.name) || switched) return;
    this.#checked.add(key);
    this.#unchecked.push({ host, version });
    if (service === "app" && !this.#seen.has(id)) this.fleet.world.count("lockstep switch");
    this.#seen.add(id);
  }

  check() {
    return this.#unchecked.length === 0 ? undefined : this.#checkAll();
  }

  async #checkAll() {
    for (const { host, version } of this.#unchecked.splice(0)) {
      const lack = await this.#lackOf(host, version);
      if (lack) this.fleet.world.violate("clearance", `${host.name} switched to ${version.name}, ${lack}.`);
    }
  }

  async #lackOf(host: Host, { sha, stack }: Version) {
    const appends = await this.fleet.hubs.database.db
      .selectFrom("rollouts")
      .innerJoin("rollout_appends", "rollout_id", "id")
      .select("entry")
      .where("sha", "=", sha)
      .orderBy("sequence")
      .execute();
    const entries = appends.map(({ entry }) => JSON.parse(entry));
    if (!entries.some(({ kind }) => kind === "clearance")) return "which has no clearance";
    const [{ operation, topology }] = entries;
    const unready = topology.roster.find(({ node }) => {
      const receipts = this.fleet.host(node).files.list(stackPaths(STATE_DIR, stack).receipts);
      return !receipts.some((name) => name.includes(operation));
    });
    if (unready) return `for which ${unready.node} has no receipt`;
    const completed = entries.some((entry) => entry.kind === "end" && entry.completed);
    const confirmed = this.#confirmed.has(`${operation} ${host.name} ${host.bootId}`);
    return completed || confirmed ? undefined : "with no confirmation in this boot";
  }
}
