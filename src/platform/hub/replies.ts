import { Failure } from "../../core/failure.ts";
import { clipped } from "../../core/text.ts";
import type { AgentConfig } from "../config-schema.ts";
import { type HttpReply, retryAfterMs, type Server } from "../http/http.ts";

const MAX_REASON_LENGTH = 300;

/** The route to the hub that a node's config describes. */
export function hubServer(config: AgentConfig, ca: string | undefined): Server {
  return {
    name: "hub",
    unreachable: "HUB_UNAVAILABLE",
    ca,
    proxy: config.hub?.proxy,
    insecureHttp: config.insecure_http,
  };
}

/** What an answer other than success means to an agent. `what` names the request, such as `the check-in`. */
export function hubFailure(reply: HttpReply, what: string, nowMs: number): Failure {
  const { status, headers, text } = reply;
  const fact = `The hub answered ${what} with ${status}${reasonIn(reply)}.`;
  const wait = { retryAfterMs: retryAfterMs(headers, nowMs), remedy: "It will be asked again." };
  if (status === 429) return new Failure("RATE_LIMITED", fact, wait);
  if (status === 408 || status >= 500) return new Failure("HUB_UNAVAILABLE", fact, wait);
  // Servers differ in where they put the code: at top level, in `detail`, or in an object beneath it.
  if (status === 403 && text.includes("AGENT_ENV_MISMATCH")) {
    const remedy = "Correct `env_id` in the config, or enrol this node again in the environment that it names.";
    return new Failure("AGENT_ENV_MISMATCH", fact, { remedy });
  }
  const remedy =
    status < 400
      ? "Set `hub.url` to the address that it redirects to."
      : "Check `hub.url` in the config, and this node's entry in `tugd node list`.";
  return new Failure("HUB_REFUSED", fact, { remedy });
}

/** The reason in a JSON error. Other bodies, such as a proxy's HTML page, add nothing to the status. */
function reasonIn({ json, text: whole }: HttpReply): string {
  const body = json as { detail?: unknown; message?: unknown; error?: unknown } | null | undefined;
  const reason = body?.detail ?? body?.message ?? body?.error;
  if (!reason) return "";
  const text = typeof reason === "string" ? reason : whole.replace(/\s+/g, " ");
  return `: ${clipped(text, MAX_REASON_LENGTH).replace(/\.$/, "")}`;
}
