import { errnoOf, Failure, messageOf } from "../../core/failure.ts";
import type { HttpRequest } from "./http.ts";

const UNTRUSTED = /SELF_SIGNED|UNABLE_TO_(VERIFY|GET_ISSUER)|CERT_(UNTRUSTED|SIGNATURE_FAILURE)/;

/** Names the cause of an exchange that gave no whole answer. Only the origin is shown: a URL may hold a credential. */
export function networkFailure(error: unknown, { server, url }: HttpRequest, nowMs: number): Failure {
  const where = `The ${server.name} at ${new URL(url).origin}`;
  const code = errnoOf(error) ?? "";
  if (code === "CERT_NOT_YET_VALID" || code === "CERT_HAS_EXPIRED") {
    const state = code === "CERT_HAS_EXPIRED" ? "has expired" : "is not valid yet";
    const fact = `${where} has a certificate that ${state} by this host's clock, which says ${new Date(nowMs).toISOString()}.`;
    const remedy = "If that is not the time, set the clock (`timedatectl set-ntp true`); else renew the certificate.";
    return new Failure("CLOCK_WRONG", fact, { remedy, cause: error });
  }
  // Trying each address of a name in turn ends in an error with no message.
  const reason = (messageOf(error) || code).split("\n")[0]?.replace(/\.$/, "");
  return new Failure(server.unreachable, `${where} could not be reached: ${reason}.`, {
    remedy: remedyFor(code, server.name),
    unreachable: true,
    cause: error,
  });
}

function remedyFor(code: string, name: string): string {
  if (UNTRUSTED.test(code))
    return `Give tugd the certificate of the CA that signed the ${name}'s: \`ca_file\` on a node, else --hub-ca or --vault-ca.`;
  if (code === "ERR_TLS_CERT_ALTNAME_INVALID") return `Use a name that the ${name}'s certificate lists.`;
  if (code === "ERR_SSL_WRONG_VERSION_NUMBER") return "That port does not speak TLS; check the address.";
  return `Check that the ${name} runs, its address, and any proxy or firewall on the way.`;
}
