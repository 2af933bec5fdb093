import { Failure } from "../../core/failure.ts";
import type { Access } from "../../protocol/routes/contract.ts";
import type { HubRequest } from "../http/route.ts";
import type { Hub } from "../hub.ts";
import type { Caller } from "./caller.ts";
import { authenticateOperator, isOperatorToken, unauthenticated } from "./tokens.ts";

export function bearerOf(request: HubRequest): string | undefined {
  return /^Bearer +(\S+) *$/i.exec(request.headers.authorization ?? "")?.[1];
}

export async function authenticate(hub: Hub, access: Access, request: HubRequest): Promise<Caller> {
  const bearer = bearerOf(request);
  if (bearer && isOperatorToken(bearer)) return authenticateOperator(hub, bearer);
  if (bearer && (access.node || access.placement || access.join)) {
    for (const area of hub.areas) {
      const caller = await area.authenticate?.(hub, bearer, access, request);
      if (caller) return caller;
    }
  }
  const fact = bearer ? "This hub does not accept that token here." : "The request has no bearer token.";
  if (access.role) throw unauthenticated(fact);
  throw new Failure("AGENT_UNAUTHENTICATED", fact, { remedy: "Enrol the node again with `tugd node add`." });
}
