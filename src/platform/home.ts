import { homedir, userInfo } from "node:os";
import { attempt } from "../core/attempt.ts";

// Node throws for a uid with no entry in the passwd file, as containers often have.

/** `HOME`, else the account's home folder. */
export function homeFolder(): string | undefined {
  return attempt(homedir) || undefined;
}

/** The account's home folder, which is the same for a service and a shell; `HOME` only where there is no account. */
export function accountHome(): string | undefined {
  return attempt(() => userInfo().homedir) || homeFolder();
}
