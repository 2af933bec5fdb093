// A certificate from an ACME CA. It is in the database: one hub orders it, and all show its proofs and then serve it.
import { X509Certificate } from "node:crypto";
import { errnoOf, Failure, messageOf } from "../../../core/failure.ts";
import { createQueue } from "../../../core/queue.ts";
import type { Hub } from "../../hub.ts";
import { decrypt, encrypt } from "../../keys/cipher.ts";
import { keyringOf } from "../../keys/keyring.ts";
import type { Db } from "../../store/transaction.ts";
import { type AcmeSettings, newKey, orderCertificate, type Proof } from "./acme-order.ts";
import type { CertifiedKey } from "./own-certificate.ts";
import { Presenter } from "./presenter.ts";
import type { TlsTables } from "./tables.ts";

type Row = TlsTables["acme_certificates"];

const ACME = "acme";
const LOOK_MS = 60_000;
/** Longer than an order can take. Until then no other hub begins one. */
const ORDER_MS = 10 * 60_000;
/** Let's Encrypt allows five failed checks an hour. */
const RETRY_MS = 3_600_000;
/** For the other hubs to hear of a proof. */
const SPREAD_MS = 3000;

/** With a third of its life left, there is time to notice a renewal that fails. */
export function isDue(cert: string | null, nowMs: number): boolean {
  if (cert === null) return true;
  const { validFrom, validTo } = new X509Certificate(cert);
  return Date.parse(validTo) - nowMs < (Date.parse(validTo) - Date.parse(validFrom)) / 3;
}

export class PublicCertificate {
  readonly presenter: Presenter;
  readonly #queued = createQueue();
  #served: string | undefined;

  constructor(
    private readonly hub: Hub,
    private readonly settings: AcmeSettings,
    private readonly onChange: (cert: string) => void,
  ) {
    this.presenter = new Presenter(settings);
  }

  /** Call it once the hub listens. It fails if there has never been a certificate and the CA gives none. */
  async start(): Promise<void> {
    const { hub } = this;
    hub.stopping.addEventListener("abort", () => void this.#queued(() => this.presenter.show(undefined)));
    hub.every("Following the public certificate", { pauseMs: LOOK_MS, topic: ACME }, () => this.#follow());
    // No other hub can be at work on a SQLite file, so an order that is under way there was cut short.
    if (hub.dialect === "sqlite") await this.#save({ proof: null, next_try_at: 0 }).catch(() => undefined);
    await this.#follow();
    while (!this.#served) if (!(await this.renew())) await hub.clock.sleep(1000, hub.stopping);
    hub.every("Renewing the public certificate", { pauseMs: LOOK_MS }, () => this.renew());
  }

  /** Orders a certificate, if one is due and no other hub is at it. Tells whether it did. */
  async renew(): Promise<boolean> {
    const { hub, settings } = this;
    const row = await this.#claim();
    if (!row) return false;
    try {
      const { cert, key } = await this.#order(await this.#unsealed(row.account_key));
      await this.#save({ cert, key: await this.#sealed(key), proof: null, next_try_at: 0 });
      hub.log.info(`Got a certificate for ${settings.name}, until ${new X509Certificate(cert).validTo}.`);
      return true;
    } catch (error) {
      const waits = row.cert !== null && !hub.stopping.aborted;
      await this.#save({ proof: null, next_try_at: waits ? hub.clock.now() + RETRY_MS : 0 });
      throw this.#failure(error);
    } finally {
      await this.#follow();
    }
  }

  #order(accountKey: string): Promise<CertifiedKey> {
    const { hub } = this;
    const show = async (proof: Proof): Promise<void> => {
      hub.stopping.throwIfAborted();
      await this.#save({ proof: await this.#sealed(JSON.stringify(proof)) });
      await this.#follow();
      if (hub.dialect === "postgres") await hub.clock.sleep(SPREAD_MS, hub.stopping);
    };
    return new Promise((resolve, reject) => {
      const stop = (): void => reject(new Error("the hub is stopping"));
      hub.stopping.addEventListener("abort", stop);
      orderCertificate(this.settings, accountKey, show)
        .then(resolve, reject)
        .finally(() => hub.stopping.removeEventListener("abort", stop));
    });
  }

  #failure(error: unknown): Failure {
    const { name, directory, http } = this.settings;
    const why = (messageOf(error) || (errnoOf(error) ?? "")).slice(0, 400).replace(/\.$/, "");
    return new Failure("CONFIG_INVALID", `${new URL(directory).host} gave no certificate for ${name}: ${why}.`, {
      remedy: `Check that ${name} leads to this host, and that port ${http ? 80 : 443} is open from outside${http ? " and free" : ""}.`,
    });
  }

  async #claim(): Promise<Row | undefined> {
    const { hub, settings } = this;
    const isOpen = (row: Row | undefined, now: number): boolean =>
      // A time beyond any that is set here was set under a wrong clock.
      !row || (isDue(row.cert, now) && (row.next_try_at <= now || row.next_try_at > now + 2 * RETRY_MS));
    if (!isOpen(await this.#read(hub.db), hub.clock.now())) return undefined;
    const account_key = await this.#sealed(await newKey());
    return hub.write(ACME, async (tx) => {
      if (!isOpen(await this.#read(tx.db), tx.now)) return undefined;
      const next_try_at = tx.now + ORDER_MS;
      return tx.db
        .insertInto("acme_certificates")
        .values({ name: settings.name, directory: settings.directory, account_key, next_try_at })
        .onConflict((conflict) => conflict.columns(["name", "directory"]).doUpdateSet({ next_try_at }))
        .returningAll()
        .executeTakeFirstOrThrow();
    });
  }

  /** Serves what the database says. */
  #follow(): Promise<void> {
    return this.#queued(async () => {
      const { cert, key, proof } = (await this.#read(this.hub.db)) ?? {};
      if (cert && key && cert !== this.#served) {
        this.presenter.use({ cert, key: await this.#unsealed(key) });
        this.#served = cert;
        this.onChange(cert);
      }
      const isShown = proof && !this.hub.stopping.aborted;
      await this.presenter.show(isShown ? JSON.parse(await this.#unsealed(proof)) : undefined);
    });
  }

  #read(db: Db): Promise<Row | undefined> {
    const { name, directory } = this.settings;
    return db
      .selectFrom("acme_certificates")
      .selectAll()
      .where((eb) => eb.and({ name, directory }))
      .executeTakeFirst();
  }

  #save(change: Partial<Row>): Promise<void> {
    const { name, directory } = this.settings;
    return this.hub.write(ACME, async (tx) => {
      await tx.db
        .updateTable("acme_certificates")
        .set(change)
        .where((eb) => eb.and({ name, directory }))
        .execute();
      tx.wake(ACME);
    });
  }

  async #sealed(text: string): Promise<string> {
    return encrypt((await keyringOf(this.hub)).data, text, ACME);
  }

  async #unsealed(sealed: string): Promise<string> {
    const text = decrypt((await keyringOf(this.hub)).data, sealed, ACME);
    if (text !== undefined) return text;
    throw new Failure("STATE_DAMAGED", "The key of the hub's public certificate is damaged.", {
      remedy: "Restore a backup.",
    });
  }
}
