import { program } from "./components.mjs";
import type { Host } from "./host.ts";
import { startNamespace } from "./namespace.mjs";
import { must } from "./process.mjs";

export type Namespace = Awaited<ReturnType<typeof startNamespace>>;
export type Network = Awaited<ReturnType<typeof startNetwork>>;
export type Machine = Namespace & { address: string };
type Member = { address?: string };

const subnet = "10.77.0";

const ip = (namespace: Namespace, ...commands: string[]) =>
  must(namespace.inside([program("ip"), "-batch", "-"]), { input: commands.join("\n") });

const nft = (namespace: Namespace, input: string) => must(namespace.inside([program("nft"), "-f", "-"]), { input });

/** A private LAN. Its switch has a namespace of its own, so the machine's links and rules are never touched. */
export async function startNetwork() {
  const lan = await startNamespace();
  await ip(lan, "link add lan type bridge", "link set lan up");
  const members = new Map<string | undefined, Namespace>();
  const machines: Namespace[] = [];
  const partitioned = new Set<Namespace>();
  let lastHost = 0;

  async function plug(namespace: Namespace) {
    const port = `port${++lastHost}`;
    const address = `${subnet}.${lastHost}`;
    members.set(address, namespace);
    await ip(lan, `link add ${port} type veth peer name lan0 netns ${namespace.pid}`, `link set ${port} master lan up`);
    // Connections are tracked only once a rule asks for it, and `block` must know who opened the earlier ones.
    await nft(
      namespace,
      "table ip track { chain opened { type filter hook output priority 0; ct state new counter; }; }",
    );
    await ip(namespace, `address add ${address}/24 dev lan0`, "link set lan0 up");
    return address;
  }

  async function filter(at: Member, rule: string) {
    const namespace = members.get(at.address);
    if (!namespace) throw new Error("Only a member of the network can be partitioned.");
    partitioned.add(namespace);
    // Before Docker's address translation, so that published ports are cut off too.
    await nft(namespace, `table ip lab { chain cut { type filter hook prerouting priority -150; ${rule}; }; }`);
  }

  /** `from` can no longer call `to`, on old connections or new ones. `to` can still call `from` and is answered. */
  async function block(from: Member, to: Member, { refuse = false } = {}) {
    if (refuse)
      return filter(to, `ip saddr ${from.address} ct direction original meta l4proto tcp reject with tcp reset`);
    await filter(to, `ip saddr ${from.address} ct direction original drop`);
    // A long poll that is already waiting must not get its answer either.
    await filter(from, `ip saddr ${to.address} ct direction reply drop`);
  }

  return {
    /** Gives the host an `address`. From then on its `tugd` runs inside its own network. */
    async join(host: Host) {
      host.address = await plug(host.namespace);
      return host;
    },
    /** A member without an engine, for a hub or a proxy. */
    async addMachine(): Promise<Machine> {
      const namespace = await startNamespace();
      machines.push(namespace);
      return { ...namespace, address: await plug(namespace) };
    },
    block,
    async partition(one: Member, other: Member, options = {}) {
      await block(one, other, options);
      await block(other, one, options);
    },
    async heal() {
      for (const namespace of partitioned) await nft(namespace, "delete table ip lab");
      partitioned.clear();
    },
    async stop() {
      await Promise.all([lan, ...machines].map((namespace) => namespace.stop()));
    },
  };
}
