import type { Host } from "../host/host.ts";
import type { World } from "../kernel/world.ts";
import { SECRET_MARK } from "../stacks.ts";

const SECRET_FILE =
  /^(?<stack>\/var\/lib\/tugd\/stacks\/\w+)\/(staging\/.*|releases\/[^/]+\/\.?(\.env|secrets\.json|model\.json|compose\.json)(\.\d+\.tugd-tmp)?)$/;

/** No secret outside its files. */
export function checkText(world: World, place: string, text: string | Buffer) {
  if (text.includes(SECRET_MARK)) world.violate("secrets", `A secret is in ${place}.`);
}

export function checkFiles({ files, world, name }: Host, changed: string) {
  for (const [path, { data, mode }] of files.walk(changed)) {
    if (!data.includes(SECRET_MARK)) continue;
    const stack = SECRET_FILE.exec(path)?.groups?.stack;
    if (stack && mode === 0o600 && files.require(stack).mode === 0o700) continue;
    world.violate("secrets", `A secret is in ${path} on ${name}, with mode ${mode.toString(8)}.`);
  }
}
