import type { Fleet } from "../fleet.ts";
import type { Message } from "../network.ts";

/** Each stack's secret has the stack's name. */
const READ = /^\/v1\/secret\/data\/shop\/(\w+)$/;

/** No node reads a secret that it was not assigned. */
export class SecretReads {
  /** The reads whose node had the stack when it asked. An order may end while the answer is made. */
  readonly #entitled = new WeakSet<Message>();
  readonly #unchecked: { message: Message; answered: boolean }[] = [];

  constructor(private readonly fleet: Fleet) {}

  noteRequest(message: Message) {
    if (READ.test(message.path)) this.#unchecked.push({ message, answered: false });
  }

  noteAnswer(message: Message, status: number) {
    if (!READ.test(message.path)) return;
    if (status === 200) this.#unchecked.push({ message, answered: true });
    if (status === 403) this.fleet.world.count("secret denied");
  }

  check() {
    return this.#unchecked.length === 0 ? undefined : this.#checkAll();
  }

  async #checkAll() {
    for (const { message, answered } of this.#unchecked.splice(0)) {
      const [, stack] = READ.exec(message.path);
      const assigned = await this.fleet.hubs.database.db
        .selectFrom("node_specs")
        .select("sha")
        .where((eb) => eb.and({ node_id: message.from, stack, action: "apply" }))
        .executeTakeFirst();
      if (assigned) this.#entitled.add(message);
      if (!answered || this.#entitled.has(message)) continue;
      this.fleet.world.violate(
        "assigned secrets",
        `${message.from} read the secret of ${stack}, which is not its stack.`,
      );
    }
  }
}
