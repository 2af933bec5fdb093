import { join } from "node:path";
import { z } from "zod";
import { sha256 } from "../../core/canonical-json.ts";
import { tokenIn } from "../../core/decode.ts";
import { isFailure } from "../../core/failure.ts";
import { createQueue } from "../../core/queue.ts";
import { Secret } from "../../core/secret.ts";
import type { Disk } from "../../platform/disk.ts";
import { readStored, setAside, writeStored } from "../../platform/stored-file.ts";
import { leaseSchema } from "../../protocol/credentials.ts";
import type { Node } from "../stack/node.ts";

// The token and the grant are plain text, as other tools write and read them. What is known of them is kept beside.
const TOKEN = "token";
const GRANT = "bootstrap.jwt";
const NOTES = "credentials.json";

const factsSchema = z.object({
  leased: z.boolean(),
  /** What an uncapped renewal gives; 0 for a token that never expires. */
  full_ttl_s: z.number(),
  ttl_s: z.number(),
  /** When `ttl_s` was true. */
  seen_at: z.number(),
});
export type TokenFacts = z.infer<typeof factsSchema>;

const holdSchema = z.object({ from: z.number(), until: z.number() });
export type Hold = z.infer<typeof holdSchema>;

const notesSchema = z.object({
  /** With the hash of the token that they are about: the two files are not written in one step. */
  token: factsSchema.extend({ hash: z.string() }).optional(),
  /** A lease that the vault has not yet traded for a token, so that an outage there spends no second one. */
  lease: leaseSchema.optional(),
  /** The deploys that the latest lease has served. Their retries take no other. */
  served: z.array(z.string()).default([]),
  /** `spacing` follows each lease, `upkeep` each failed upkeep, and the others a server's `Retry-After`. */
  holds: z.partialRecord(z.enum(["spacing", "upkeep", "hub", "vault"]), holdSchema).default({}),
});
export type CredentialNotes = z.infer<typeof notesSchema>;
export type HoldName = keyof CredentialNotes["holds"];

export const CREDENTIALS = { version: 1, schema: notesSchema };

/** Enrols the node anew: its next request logs in with this grant, whatever token it had. */
export async function storeGrant(disk: Disk, stateDir: string, grant: string): Promise<void> {
  await disk.makeFolder(stateDir);
  // In this order, since a running agent deletes the grant after a check-in unless its token is gone.
  for (const name of [TOKEN, NOTES]) await disk.remove(join(stateDir, name));
  await disk.write(join(stateDir, GRANT), `${grant}\n`);
}

/** For a host that takes a new key: nothing that it has may speak for the node that it was. */
export async function forgetCredentials(disk: Disk, stateDir: string): Promise<void> {
  for (const name of [GRANT, TOKEN, NOTES]) await disk.remove(join(stateDir, name));
}

/** A node's credentials on disk. They are read each time, for `tugd enroll` may replace them beside a daemon. */
export class CredentialFiles {
  readonly #node: Node;
  readonly #queued = createQueue();

  constructor(node: Node) {
    this.#node = node;
  }

  token(): Promise<Secret | undefined> {
    return this.#queued(() => this.#readWord(TOKEN));
  }

  grant(): Promise<Secret | undefined> {
    return this.#queued(() => this.#readWord(GRANT));
  }

  deleteGrant(): Promise<void> {
    return this.#node.disk.remove(this.#path(GRANT));
  }

  /** Replaces the token, and with it what the notes say. */
  storeToken(token: Secret, facts: TokenFacts): Promise<void> {
    return this.#queued(async () => {
      await this.#node.disk.write(this.#path(TOKEN), token.reveal());
      await this.#update(() => ({ token: { ...facts, hash: sha256(token.reveal()) }, lease: undefined }));
    });
  }

  async factsOf(token: Secret): Promise<TokenFacts | undefined> {
    const facts = (await this.notes()).token;
    return facts?.hash === sha256(token.reveal()) ? facts : undefined;
  }

  /** Does nothing if the token has been replaced meanwhile. */
  noteFacts(token: Secret, facts: TokenFacts): Promise<void> {
    return this.#queued(async () => {
      if ((await this.#readWord(TOKEN))?.reveal() !== token.reveal()) return;
      await this.#update(() => ({ token: { ...facts, hash: sha256(token.reveal()) } }));
    });
  }

  notes(): Promise<CredentialNotes> {
    return this.#queued(() => this.#readNotes());
  }

  update(change: (notes: CredentialNotes) => Partial<CredentialNotes>): Promise<void> {
    return this.#queued(() => this.#update(change));
  }

  async #update(change: (notes: CredentialNotes) => Partial<CredentialNotes>): Promise<void> {
    const notes = await this.#readNotes();
    await writeStored(this.#node.disk, this.#path(NOTES), CREDENTIALS, { ...notes, ...change(notes) });
  }

  async #readNotes(): Promise<CredentialNotes> {
    const notes = await readStored(this.#node.disk, this.#path(NOTES), CREDENTIALS).catch((error: unknown) => {
      // All of it can be learnt again, so its loss need not stop a check-in.
      if (!isFailure(error, "STATE_DAMAGED")) throw error;
      this.#node.log.warn(`${error.code}: ${error.message}`);
    });
    return notes ?? { served: [], holds: {} };
  }

  async #readWord(name: string): Promise<Secret | undefined> {
    const { disk, log, redactor } = this.#node;
    const path = this.#path(name);
    const content = await disk.read(path);
    if (!content) return undefined;
    const word = tokenIn(content);
    if (!word) {
      log.warn(`STATE_DAMAGED: ${path} was damaged and is set aside as ${await setAside(disk, path)}.`);
      return undefined;
    }
    redactor.add(word);
    return new Secret(word);
  }

  #path(name: string): string {
    return join(this.#node.stateDir, name);
  }
}
