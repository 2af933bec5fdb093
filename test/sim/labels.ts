import type { NodeStackView } from "../../src/protocol/fleet.ts";
import { servingOn } from "./checks/reports.ts";
import { type Selector, Targets } from "./checks/targets.ts";
import type { Host } from "./host/host.ts";
import type { Operator } from "./operator.ts";
import { type Kind, type Version, versionOf } from "./stacks.ts";

const LABELS = { role: ["front", "back"], zone: ["east", "west"] };
const ORDERS = { publish: 5, down: 3, up: 1.5, relabel: 3 };
const WEB = "/v1/envs/shop/stacks/web";

/**
 * The orders that choose nodes for `web`. They are given one at a time, and again until the hub answers, so that it is
 * certain what the hub was told.
 */
export class Labels {
  readonly #targets = new Targets();
  #inDoubt = false;
  #last: Promise<unknown> = Promise.resolve();

  constructor(private readonly operator: Operator) {}

  get #fleet() {
    return this.operator.fleet;
  }

  /** A node has its labels from the moment that it is added. */
  join(host: Host) {
    return this.#inTurn(async () => {
      const labels = this.#someLabels(0.8);
      while (!(await this.operator.enrol(host, { labels }))) await this.#fleet.world.scheduler.sleep(2000);
      this.#targets.label(host.name, labels);
      this.#fleet.latecomers.delete(host);
    });
  }

  anyOrder() {
    const { random, steering } = this.#fleet.world;
    return this.#inTurn(() => this[random.weighted<keyof typeof ORDERS>(steering.labelOrders ?? ORDERS)]());
  }

  async publish(kind?: Kind, selector = this.#someSelector()) {
    if (!kind && !this.operator.mayPublish("web")) return undefined;
    const version = this.operator.nextVersion("web", kind);
    await this.operator.insist("PUT", `${WEB}/bundles/${version.sha}`, version.bundle);
    if (!(await this.operator.insist("POST", `${WEB}/publish`, { sha: version.sha, ...selector }))) return undefined;
    this.#targets.publish(version, selector);
    this.#fleet.world.count(Object.keys(selector).length > 0 ? "publish by selector" : "publish to the targets");
    return version;
  }

  async down() {
    const { all_nodes, ...selector } = this.#someSelector();
    this.operator.noteDown("web", {});
    if (await this.operator.insist("POST", `${WEB}/down`, selector)) this.#targets.down(selector);
  }

  /** A second `up` can undo more than the first, so this one is not given again. */
  async up() {
    const reply = await this.operator.send("POST", `${WEB}/up`, {});
    if (!reply || reply.status >= 500) this.#inDoubt = true;
    else if (reply.status < 300) this.#targets.up();
    if (reply?.json?.nodes?.length > 0) this.#fleet.world.count("up");
  }

  async relabel() {
    const { name } = this.#fleet.world.random.pick(this.#fleet.hosts);
    const set = this.#someLabels(0.8);
    const unset = Object.keys(LABELS).filter((key) => !(key in set));
    if (!(await this.operator.insist("POST", `/v1/nodes/${name}/labels`, { set, unset }))) return;
    this.#targets.label(name, set);
    this.#fleet.world.count("relabel");
  }

  /** With no selector, wherever it is certain what the targets are. */
  publishLast() {
    const hasTargets = this.#fleet.selecting === "all" || (this.#isExact && this.#targets.hasNodes());
    return this.publish("good", hasTargets ? {} : { all_nodes: true });
  }

  /** The nodes that must run the last publish. */
  reached() {
    return this.#fleet.hosts.filter(({ name }) => !this.#isExact || this.#targets.orderFor(name)?.version);
  }

  /** A node runs the version that the rules select for it unless that has failed there, and otherwise nothing. */
  misplaced(views: NodeStackView[]) {
    for (const host of this.#isExact ? this.#fleet.hosts : []) {
      const { version, resumed } = this.#targets.orderFor(host.name) ?? {};
      const isMeant = (own?: Version) => own === version || (resumed && own?.number < version.number);
      const view = views.find(({ node_id, stack }) => node_id === host.name && stack === "web");
      const has = host.dockerd.of("web").map(({ environment }) => environment.VERSION);
      const got = view?.state === "failed" ? versionOf(view.desired_sha) : servingOn(host, "web");
      if (version ? isMeant(got) : has.length === 0) continue;
      return `${host.name} has [${has}], and the rules select [${version?.name ?? ""}]`;
    }
  }

  get #isExact() {
    return this.#fleet.selecting === "exact" && !this.#inDoubt;
  }

  #inTurn<T>(work: () => Promise<T>) {
    const done = this.#last.then(work);
    this.#last = done;
    return done;
  }

  #someLabels(chance: number) {
    const { random } = this.#fleet.world;
    const some = Object.entries(LABELS).filter(() => random.chance(chance));
    return Object.fromEntries(some.map(([key, values]) => [key, random.pick(values)]));
  }

  #someSelector(): Selector {
    const { random } = this.#fleet.world;
    const kind = random.weighted({ none: 3, labels: 5, nodes: 2, all: 1 });
    if (kind === "nodes") return { nodes: [random.pick(this.#fleet.hosts).name] };
    if (kind !== "labels") return kind === "all" ? { all_nodes: true } : {};
    const key = random.pick(Object.keys(LABELS));
    return { labels: { ...this.#someLabels(0.15), [key]: random.pick(LABELS[key]) } };
  }
}
