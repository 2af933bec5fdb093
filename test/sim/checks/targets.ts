import type { Version } from "../stacks.ts";

type Labels = Record<string, string>;

export interface Selector {
  readonly nodes?: string[];
  readonly labels?: Labels;
  readonly all_nodes?: boolean;
}

/** A publish, or with no version a `down`. */
interface Order extends Selector {
  readonly version?: Version;
  /** A `down` came after it. `up` brings back what ran, which is an earlier version where this one had failed. */
  readonly resumed?: boolean;
}

const includes = (labels: Labels = {}, wanted: Labels = {}) =>
  Object.entries(wanted).every(([key, value]) => labels[key] === value);
const isFullDown = ({ version, nodes, labels }: Order) => !version && !nodes && !labels;

/** The manual's rules for which node runs what, as a list of orders: a node follows the last one that selects it. */
export class Targets {
  #orders: Order[] = [];
  readonly #labels = new Map<string, Labels>();
  /** The nodes that have been given the stack, or told by name to take it down. */
  readonly #told = new Set<string>();

  orderFor(node: string, orders = this.#orders) {
    return orders.findLast((order) => this.#selects(order, node));
  }

  /** Whether a publish with no selector has a node to go to. */
  hasNodes() {
    return [...this.#labels.keys()].some((node) => this.orderFor(node, this.#beforeFullDown())?.version);
  }

  publish(version: Version, selector: Selector) {
    const { nodes, labels, all_nodes } = selector;
    if (nodes || labels || all_nodes || !this.#orders.some((order) => order.version)) {
      const rest = this.#orders.filter((order) => nodes || !includes(order.labels, labels));
      this.#set([...rest, { nodes, labels, version }]);
    } else {
      this.#set(this.#beforeFullDown().map((order) => (order.version ? { ...order, version, resumed: false } : order)));
    }
  }

  /** One that selects no node that has the stack, and no publish that later nodes would get, changes nothing. */
  down(selector: Selector) {
    for (const node of selector.nodes ?? []) this.#told.add(node);
    const reachesNode = [...this.#told].some((node) => this.#selects(selector, node));
    const reachesLater = this.#orders.some(({ version, labels }) => version && includes(labels, selector.labels));
    if (reachesNode || reachesLater)
      this.#set([...this.#orders.map((order) => ({ ...order, resumed: true })), selector]);
  }

  /** It undoes a `down` of the whole stack, or else all others. */
  up() {
    const before = this.#beforeFullDown();
    this.#set(before.length < this.#orders.length ? before : before.filter(({ version }) => version));
  }

  /** A node that loses a label keeps what it has. */
  label(node: string, labels: Labels) {
    const isDown = !this.orderFor(node)?.version;
    const kept = (order: Order) =>
      this.#told.has(node) &&
      this.#selects(order, node) &&
      !includes(labels, order.labels) &&
      (order.version || isDown);
    const orders = this.#orders.flatMap((order) =>
      kept(order) ? [order, { ...order, labels: undefined, nodes: [node] }] : order,
    );
    this.#labels.set(node, labels);
    this.#set(orders);
  }

  #selects({ nodes, labels }: Selector, node: string) {
    return nodes ? nodes.includes(node) : includes(this.#labels.get(node), labels);
  }

  #beforeFullDown() {
    const lastPublish = this.#orders.findLastIndex(({ version }) => version);
    return this.#orders.filter((order, at) => at < lastPublish || !isFullDown(order));
  }

  #set(orders: Order[]) {
    this.#orders = orders;
    for (const node of this.#labels.keys()) if (this.orderFor(node)?.version) this.#told.add(node);
  }
}
