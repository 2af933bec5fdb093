import { Failure } from "../core/failure.ts";

export function usage(fact: string, remedy: string): Failure {
  return new Failure("USAGE", fact, { remedy });
}
