import type { Assignment } from "../env-template.ts";
import { envValues, fillIn, type KnownValues } from "../interpolation.ts";

/** The variables that hold for a Compose file. */
export class Scope {
  readonly #fixed: KnownValues;
  readonly #usual: KnownValues;
  readonly #starred: KnownValues;
  readonly #answers = new Map<string, { filled: string | undefined; pattern: string | undefined }>();

  /** `fixed` leaves open what a node may set. `usual` has the template's values for those too. */
  constructor(fixed: KnownValues, usual: KnownValues) {
    this.#fixed = fixed;
    this.#usual = usual;
    this.#starred = new Map([...fixed].map(([name, value]) => [name, value ?? "*"]));
  }

  /** The text on a node that sets nothing. */
  fill(text: string): string | undefined {
    return this.#answer(text).filled;
  }

  /** For a text that a node can change: the same with `*` in those places. */
  pattern(text: string): string | undefined {
    return this.#answer(text).pattern;
  }

  /** For an included project, whose env files give what is still unset. */
  over(assignments: readonly Assignment[]): Scope {
    return new Scope(envValues(assignments, this.#fixed), envValues(assignments, this.#usual));
  }

  #answer(text: string): { filled: string | undefined; pattern: string | undefined } {
    const answer = this.#answers.get(text) ?? {
      filled: fillIn(text, this.#usual) ?? undefined,
      pattern: fillIn(text, this.#fixed) === null ? (fillIn(text, this.#starred) ?? undefined) : undefined,
    };
    this.#answers.set(text, answer);
    return answer;
  }
}
