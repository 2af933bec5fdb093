import { once } from "node:events";
import { createServer, type Server } from "node:http";
import { createSecureContext, type SecureContext, type TLSSocket, type TlsOptions } from "node:tls";
import type { AcmeSettings, Proof } from "./acme-order.ts";
import type { CertifiedKey } from "./own-certificate.ts";

const ACME_PROTOCOL = "acme-tls/1";

/** Shows the public certificate to those who ask for its name, and proofs to the CA. Anyone else gets the hub's own. */
export class Presenter {
  readonly options: TlsOptions;
  #certificate: SecureContext | undefined;
  #proof: Proof | undefined;
  #responder: Server | undefined;

  constructor(private readonly settings: AcmeSettings) {
    const validations = new WeakMap<TLSSocket, SecureContext>();
    const presenter = this;
    // TLS 1.3 calls these in this order, and TLS 1.2 in the other.
    this.options = {
      ALPNCallback(this: TLSSocket, { protocols }) {
        const proof = presenter.#proof;
        if (!protocols.includes(ACME_PROTOCOL) || proof?.type !== "tls-alpn-01") {
          return protocols.find((protocol) => protocol === "http/1.1");
        }
        const context = createSecureContext(proof);
        validations.set(this, context);
        this.setKeyCert(context);
        return ACME_PROTOCOL;
      },
      SNICallback(this: TLSSocket, name, choose) {
        const isPublic = name.toLowerCase() === settings.name;
        choose(null, validations.get(this) ?? (isPublic ? presenter.#certificate : undefined));
      },
    };
  }

  use(certificate: CertifiedKey): void {
    this.#certificate = createSecureContext(certificate);
  }

  /** Port 80 is open only while there is a proof to show. */
  async show(proof: Proof | undefined): Promise<void> {
    this.#proof = proof;
    if (proof?.type !== "http-01") {
      this.#responder?.close().closeAllConnections();
      this.#responder = undefined;
    } else if (!this.#responder) {
      const responder = createServer(({ url }, response) => {
        const shown = this.#proof;
        const isAsked = shown?.type === "http-01" && url === `/.well-known/acme-challenge/${shown.token}`;
        response.writeHead(isAsked ? 200 : 404).end(isAsked ? shown.answer : "");
      });
      await once(responder.listen(this.settings.http), "listening");
      this.#responder = responder;
    }
  }
}
