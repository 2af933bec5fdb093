import { packedEnvFiles } from "./env-files.ts";
import type { Assignment } from "./env-template.ts";
import type { StackFolder } from "./stack-folder.ts";

/** Compose sets the first itself. It takes the others from the shell, so they are not empty where the author runs it. */
const ALWAYS_SET = /^(COMPOSE_PROJECT_NAME|PWD|HOME|USER|LOGNAME|PATH|SHELL)$/;

/** The variables that a project asks for with no default, and that nothing in its folder supplies. */
export async function unsetVariables(folder: StackFolder): Promise<string[]> {
  const files = await packedEnvFiles(folder);
  const namesOf = (assignments: readonly Assignment[]): string[] => assignments.map(({ name }) => name);
  // An included project has the variables of its own env files.
  const included = files.filter(({ uses }) => uses.some(({ service }) => service === undefined));
  const supplied = new Set([
    ...folder.variables.keys(),
    ...(folder.manifest.may_be_unset ?? []),
    ...included.flatMap(({ assignments }) => namesOf(assignments)),
  ]);
  const inFiles = files.flatMap(({ assignments }) => {
    // In a value, a lower-case name is more likely the rest of a password that has a `$` in it.
    const asked = askedIn(
      assignments.flatMap(({ value = "'" }) => (value.startsWith("'") ? [] : value.replaceAll("\\$", ""))),
    );
    return asked.filter((name) => name === name.toUpperCase() && !namesOf(assignments).includes(name));
  });
  const asked = new Set([...askedIn([JSON.stringify(folder.documents)]), ...inFiles]);
  return [...asked].filter((name) => !supplied.has(name) && !ALWAYS_SET.test(name)).sort();
}

function askedIn(texts: readonly string[]): string[] {
  return texts.flatMap((text) =>
    [...text.matchAll(/\$(?:\$|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})/g)].flatMap(
      ([, bare, braced]) => bare ?? braced ?? [],
    ),
  );
}
