import type { AgentConfig } from "../../../platform/config-schema.ts";
import { NO_LISTENER } from "../../../protocol/placement/listen.ts";
import { enforcerOf } from "../../gates/placement/enforcer.ts";
import type { Agent } from "../agent.ts";

interface Listener {
  close(): unknown;
}

interface Kind {
  /** Where the config wants it; `undefined` for nowhere. */
  address(config: AgentConfig): string | undefined;
  open(address: string, agent: () => Agent): Promise<Listener>;
}

const KINDS: readonly Kind[] = [
  {
    address: (config) => config.metrics.listen,
    open: async (address, agent) => (await import("./metrics-server.ts")).serveMetrics(address, agent),
  },
  {
    address: ({ placement }) => (placement && placement.listen !== NO_LISTENER ? (placement.listen ?? "") : undefined),
    open: async (address, agent) =>
      (await import("../../gates/placement/endpoint.ts")).openEndpoint(address, agent().node, () =>
        enforcerOf(agent().node, agent().http),
      ),
  },
];

/** What the daemon serves, kept in line with its config. */
export class Listeners {
  readonly #agent: () => Agent;
  readonly #open = new Map<Kind, { address: string; listener: Listener }>();

  constructor(agent: () => Agent) {
    this.#agent = agent;
  }

  /** A listener moves only once its new address works. */
  async follow(config: AgentConfig): Promise<void> {
    for (const kind of KINDS) {
      const old = this.#open.get(kind);
      const address = kind.address(config);
      if (address === old?.address) continue;
      if (address === undefined) this.#open.delete(kind);
      else this.#open.set(kind, { address, listener: await kind.open(address, this.#agent) });
      await old?.listener.close();
    }
  }

  async close(): Promise<void> {
    await Promise.all([...this.#open.values()].map(({ listener }) => listener.close()));
    this.#open.clear();
  }
}
