import { tokenIn } from "../../core/decode.ts";
import { Failure } from "../../core/failure.ts";
import type { Redactor } from "../../core/redactor.ts";
import { clipped } from "../../core/text.ts";
import { errorSchema } from "../../protocol/checkin.ts";
import {
  type ActivateRequest,
  HOST_HEADER,
  type Listing,
  NODE_HEADER,
  type Pinned,
  type Poll,
  type PollReply,
} from "../../protocol/placement/authority.ts";
import { client } from "../../protocol/routes/contract.ts";
import { listForNode, placementApi } from "../../protocol/routes/placement.ts";
import { type AgentConfig, isHubAuthority } from "../config-schema.ts";
import type { Disk } from "../disk.ts";
import { exchange, type Http, type HttpReply, isSuccess, readCa, type Server, urlAt } from "../http/http.ts";

export type PlacementConfig = NonNullable<AgentConfig["placement"]>;

/** The authority's 409. */
export class Refusal extends Failure {
  /** Whether the authority said if the refusal is temporary. The hub does; other authorities do not. */
  readonly graded: boolean;

  constructor(code: string | undefined, detail: string) {
    super(code === "PLACEMENT_BLOCKED" ? code : "PLACEMENT_REFUSED", detail);
    this.graded = code === this.code;
  }
}

/** A placement authority, as a node calls it. */
export interface Authority {
  list(signal?: AbortSignal): Promise<Listing>;
  /** Gives the reservation's token. When it fails for want of a reply, the reservation may still be made. */
  activate(request: ActivateRequest, timeoutMs: number): Promise<string>;
  release(token: string): Promise<void>;
  /** The last two are the hub's own. */
  pinned(report: Pinned): Promise<void>;
  poll(poll: Poll, signal: AbortSignal): Promise<PollReply>;
}

interface Host {
  readonly config: AgentConfig;
  readonly disk: Disk;
  readonly redactor: Redactor;
}

const CALL_TIMEOUT_MS = 10_000;

/** Read at each use, so that a new enrolment needs no restart. */
export async function readPlacementToken({ disk, redactor }: Host, { token_file }: PlacementConfig): Promise<string> {
  const token = tokenIn(await disk.read(token_file));
  if (!token) {
    throw new Failure("CONFIG_INVALID", `The placement token file ${token_file} is missing or holds no token.`, {
      remedy: "Put the authority's token there, or enrol again with `tugd node add --placement`.",
    });
  }
  redactor.add(token);
  return token;
}

export function authorityClient(
  host: Host,
  placement: PlacementConfig,
  http: Http,
  readHostId: () => Promise<string | undefined>,
): Authority {
  const headers = async (): Promise<Record<string, string>> => {
    const hostId = await readHostId();
    return {
      authorization: `Bearer ${await readPlacementToken(host, placement)}`,
      ...(host.config.node_id && { [NODE_HEADER]: host.config.node_id }),
      ...(hostId && { [HOST_HEADER]: hostId }),
    };
  };
  const call = client<{ readonly timeoutMs?: number; readonly signal?: AbortSignal | undefined }>({
    async send({ method, path, json }, { timeoutMs = CALL_TIMEOUT_MS, signal }) {
      const server = await serverOf(host, placement);
      const url = urlAt(placement.coordinator_url, path);
      const reply = await exchange(http, { server, method, url, headers: await headers(), json, timeoutMs, signal });
      const isAlreadyGone = method === "DELETE" && reply.status === 404;
      if (!isAlreadyGone) check(reply);
      return reply.json;
    },
    unreadable() {
      throw new Failure("PLACEMENT_UNAVAILABLE", "The placement authority's reply is not one of protocol 1.", {
        remedy: "Check `placement.coordinator_url`.",
      });
    },
  });
  return {
    list: (signal) => call(listForNode, { signal }),
    activate: async (body, timeoutMs) => (await call(placementApi.activate, { body, timeoutMs })).token,
    async release(token) {
      await call(placementApi.release, { params: { token } });
    },
    async pinned(body) {
      await call(placementApi.pinned, { body });
    },
    poll: (body, signal) => call(placementApi.poll, { body, signal, timeoutMs: body.wait_s * 1000 + CALL_TIMEOUT_MS }),
  };
}

async function serverOf({ config, disk }: Host, placement: PlacementConfig): Promise<Server> {
  const hub = isHubAuthority(config) ? config.hub : undefined;
  return {
    name: "placement authority",
    unreachable: "PLACEMENT_UNAVAILABLE",
    ca: await readCa(disk, placement.ca_file ?? hub?.ca_file),
    proxy: placement.proxy ?? hub?.proxy,
    insecureHttp: config.insecure_http,
  };
}

function check({ status, json }: HttpReply): void {
  if (isSuccess(status)) return;
  const said = errorSchema.safeParse(json).data;
  const detail = clipped(said?.detail ?? "It gave no reason.", 1000);
  if (status === 409) throw new Refusal(said?.code, detail);
  const fact = `The placement authority answered ${status}: ${detail}`;
  if (status >= 500 || status === 408 || status === 429) throw new Failure("PLACEMENT_UNAVAILABLE", fact);
  const remedy =
    status === 401 || status === 403
      ? "If this node was fenced or revoked, enrol it again; else check `placement.token_file`."
      : "Check `placement.coordinator_url`.";
  throw new Failure("PLACEMENT_REFUSED", fact, { remedy });
}
