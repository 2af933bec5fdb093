import { z } from "zod";
import { tokenListSchema } from "./fleet.ts";
import { decodePasted, encodePasted, type Pasted } from "./join.ts";
import { rightsSchema } from "./sign-in.ts";

/** All that a teammate needs. It holds no token, but a code that the hub exchanges for one, once. */
const loginSchema = z.object({
  hub: z.url({ protocol: /^https?$/ }),
  ca: z.string().optional(),
  insecure_http: z.boolean().optional(),
  code: z.string().regex(/^[\w-]{1,200}$/),
});
export type Login = z.infer<typeof loginSchema>;

const LOGIN: Pasted<Login> = {
  prefix: "tugdlogin",
  name: "login line",
  schema: loginSchema,
  remedy: "Paste the whole of the line that `tugd token create` printed.",
};

/** Through `echo`, which is part of the shell, so that no process has the code among its arguments. */
export function loginLine(login: Login): string {
  return `echo ${encodePasted(LOGIN, login)} | tugd login`;
}

export function isLoginLine(text: string): boolean {
  return new RegExp(`${LOGIN.prefix}\\d+\\.`).test(text);
}

export function decodeLogin(input: Uint8Array | string): Login {
  return decodePasted(LOGIN, input);
}

export const redeemSchema = z.strictObject({ code: loginSchema.shape.code });
export const whoamiSchema = tokenListSchema.shape.tokens.element.extend({
  now: z.number(),
  hub_version: z.string(),
  /** All that the caller may do. A token has one; a person's first is the strongest, and is the one above. */
  rights: z.array(rightsSchema),
  /** A person's. */
  session: z.object({ id: z.string(), groups: z.array(z.string()) }).optional(),
});
export type Whoami = z.output<typeof whoamiSchema>;
