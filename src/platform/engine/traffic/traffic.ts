// What tugd can see of the connections on an engine's host, and how it redirects them for a moment.

/** A container on one network. */
export interface Attachment {
  readonly network: string;
  /** IPv4, IPv6 or both. A container that does not run has none. */
  readonly addresses: readonly string[];
  /** What its neighbours can look up, besides the container's own name. */
  readonly aliases: readonly string[];
}

/** A published port, in one address family. */
export interface Binding {
  /** `0.0.0.0` and `::` stand for all of the host's addresses. */
  readonly hostAddress: string;
  readonly hostPort: number;
  readonly port: number;
  readonly udp?: boolean | undefined;
}

export interface Network {
  readonly name: string;
  readonly driver: string;
  /** Absent unless Compose made it. */
  readonly project?: string | undefined;
  /** Such as `172.18.0.0/16`. */
  readonly subnets?: readonly string[];
  /** The running containers on it, of any project or none. */
  readonly members: readonly { readonly id: string; readonly addresses: readonly string[] }[];
  /** For each address family, the first addresses that the engine would hand out, in that order. */
  readonly free: readonly (readonly string[])[];
}

/** A container that does nothing but hold addresses, names and labels. */
export interface Placeholder {
  readonly name?: string;
  readonly labels: Readonly<Record<string, string>>;
  /** With none, it can be connected later. */
  readonly networks: readonly Pick<Attachment, "network" | "aliases">[];
  /** Such as `80/tcp`. */
  readonly exposed?: readonly string[];
}

/** A running container, as far as it takes to enter its network namespace. */
export interface Running {
  readonly id: string;
  readonly pid?: number | undefined;
  readonly attachments?: readonly Attachment[] | undefined;
  readonly bindings?: readonly Binding[] | undefined;
}

export interface HostState {
  /** Why no rules can be made here, in words. */
  readonly obstacle?: string | undefined;
  readonly freeMemoryBytes: number;
  readonly usedPorts: readonly number[];
}

export interface Listening {
  /** The TCP ports on which others can reach it, so none that is on loopback only. */
  readonly ports: readonly number[];
  /** It listens on one of its addresses, and not on all. */
  readonly bound: boolean;
  /** The IPv4 addresses with which it has exchanged packets. */
  readonly neighbours: readonly string[];
}

/** A connection that another container or machine has opened to a container. */
export interface Connection {
  /** Its two ends. */
  readonly id: string;
  /** The container's port, and the client's address. */
  readonly port: number;
  readonly peer: string;
  /** Bytes are still on their way, or the client has spoken last. */
  readonly pending: boolean;
  readonly quietMs: number;
  /** For how long the container went on sending after the client had last spoken. */
  readonly streamedMs: number;
  readonly receivedBytes: number;
  readonly sentBytes: number;
  /** At most so many times has the client spoken and been answered. */
  readonly exchanges: number;
}

/** Containers that only each other can reach. Connections from elsewhere stand still, open ones too. Their own calls go on. */
export interface Sealed {
  /** Each is an address, or all of its `subnet`. */
  readonly ranges: readonly { readonly range: string; readonly subnet: string }[];
  /** Where they are known to take connections. */
  readonly served: readonly { readonly address: string; readonly port: number }[];
  /** Published, now or soon. Without an address, on all of the host's. */
  readonly ports: readonly {
    readonly hostAddress?: string | undefined;
    readonly hostPort: number;
    readonly udp: boolean;
  }[];
}

/** What becomes of new TCP connections. Those that are open stay as they are. */
export interface Rules {
  /** `detours` and `held` apply to what these containers open, and `detours` also to what the host does. */
  readonly clients: readonly Running[];
  /** `null` refuses. */
  readonly detours?: readonly { readonly from: string; readonly to: string | null }[];
  /** The same for UDP. A client that goes on sending stays on its way, also once the rules have gone. */
  readonly datagrams?: readonly { readonly from: string; readonly to: string }[];
  /** Published ports that are served by another container's. Of UDP, that is only what the engine forwards. */
  readonly ports?: readonly { readonly from: Binding; readonly to: Binding }[];
  /** Published ports whose connections are to outlast the stop of a container that served them before. So do those of `ports`. */
  readonly kept?: readonly Binding[];
  /** Published ports that other machines and containers reach only through `ports`. */
  readonly closed?: readonly number[];
  /** Until the rules are cleared, what rules with another `key`, from 1 to 65535, did to these ports does not count. */
  readonly afresh?: { readonly ports: readonly number[]; readonly key: number } | undefined;
  /** `clients` that call these addresses are refused, but for what takes a detour there. */
  readonly barred?: readonly string[];
  /** Connections to these wait, as if the network had lost their first packet. */
  readonly held?: {
    readonly addresses: readonly string[];
    readonly ports: readonly Binding[];
    readonly onHost: boolean;
  };
  /** `clients` are the containers from outside that share a network with them. */
  readonly sealed?: Sealed;
  /** The rules end by themselves when one of these containers does, or after so long, even if tugd has been killed. */
  readonly whileRunning?: readonly Running[];
  readonly forMs?: number;
}

export interface Caller {
  /** A container's id, or `host`. */
  readonly id: string;
  /** The connections that took the detour since the rules were set. */
  readonly calls: number;
  /** It is still trying to open one. */
  readonly waiting: boolean;
}

/** The host would not take the rules. The engine itself did answer. */
export class RulesRefused extends Error {}

/** Works through a helper container, which it starts when it is first needed. Rules have a name, and are set whole. */
export interface Traffic {
  /** Starts the helper ahead of its first use. That use tells of whatever goes wrong. */
  prepare(): Promise<void>;
  /** As it was when this was first asked, until `leave` or `close`. */
  host(): Promise<HostState>;
  /** Needs no helper if the container has `cat`. Where neither can tell, it listens on nothing. */
  listening(container: Running): Promise<Listening>;
  /** Those of `ports` that answer HTTP or TLS. */
  webPorts(container: Running, ports: readonly number[]): Promise<number[]>;
  /** The size of the whole answer to `GET /`, as far as it comes at once. */
  frontPageBytes(container: Running, port: number): Promise<number>;
  connections(container: Running): Promise<Connection[]>;
  /** How many attempts to connect the kernel has dropped since the container started, as when its listen queue was full. */
  dropped(container: Running): Promise<number>;
  /** Who takes the detours from these addresses. */
  callers(name: string, clients: readonly Running[], addresses: readonly string[]): Promise<Caller[]>;
  /** Rules that say nothing still keep the connections that earlier ones redirected. */
  setRules(name: string, rules: Rules): Promise<void>;
  /** Whether the rules have been there ever since they were set. */
  stands(name: string): Promise<boolean>;
  clearRules(name: string, clients: readonly Running[]): Promise<void>;
  /** Lets go of the helper, which stays to watch the rules. */
  leave(): Promise<void>;
  /** Removes the helper. All rules must have been cleared. */
  close(): Promise<void>;
}
