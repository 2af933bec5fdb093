import { z } from "zod";
import { idSchema, stackNameSchema } from "./checkin.ts";
import { ROLES } from "./operator.ts";

// People sign in at an OpenID Connect provider. Rules give their groups rights, which they use through a session.

export const SESSION_PREFIX = "tugd_ses_";
/** Starts what a browser hands back to the tab or the terminal that began the sign-in. */
export const SIGN_IN_CODE_PREFIX = "tugd_in_";
/** How long a person may take at the provider. */
export const SIGN_IN_MS = 15 * 60_000;

/** What one token may do. An empty list sets no limit. */
export const rightsSchema = z.object({
  role: z.enum(ROLES),
  envs: z.array(z.string()).readonly(),
  stacks: z.array(z.string()).readonly(),
  /** May deploy bundles that have `allow_privileged`. */
  privileged: z.boolean(),
});
export type Rights = Readonly<z.output<typeof rightsSchema>>;

const text = (max: number) =>
  z
    .string()
    .trim()
    .min(1)
    .max(max)
    .regex(/^\P{Cc}*$/u, "use no control characters");
const address = text(1000).refine(
  (url) => /^https?:\/\/[^\s@?#]+$/i.test(url) && URL.canParse(url),
  "write it like https://example.com/path",
);

export const CLIENT_AUTHS = ["post", "basic"] as const;

export const setProviderSchema = z.strictObject({
  issuer: address,
  client_id: text(1000),
  /** null for a public client. */
  client_secret: text(4096).nullable(),
  client_auth: z.enum(CLIENT_AUTHS).optional(),
  groups_claim: text(256).default("groups"),
  /** In place of `email`, `profile` and, if the provider has it, `groups`. */
  scopes: z
    .array(z.string().regex(/^[!#-[\]-~]{1,256}$/, "a scope is one word"))
    .max(20)
    .optional(),
  ca: z.string().max(65_536).includes("-----BEGIN CERTIFICATE-----", "give a certificate in PEM form").optional(),
  /** On the dashboard's button. */
  label: text(60).optional(),
  /** Where people open the hub, if that is not its public URL. */
  dashboard_url: address.optional(),
  session_s: z
    .number()
    .min(60, "a session lasts at least a minute")
    .max(30 * 86_400, "a session lasts at most 30 days")
    .default(12 * 3600),
});
export type SetProviderRequest = z.output<typeof setProviderSchema>;

export const MAX_GROUP_CHARS = 512;

/** Whom a rule is for: a value of the groups claim, or an address that the provider has verified. */
export const whomSchema = z.strictObject({ kind: z.enum(["group", "email"]), name: text(MAX_GROUP_CHARS) });
export type Whom = z.output<typeof whomSchema>;

export const addRuleSchema = whomSchema.extend({
  role: z.enum(ROLES),
  envs: z.array(idSchema).max(100).default([]),
  stacks: z.array(stackNameSchema).max(100).default([]),
  privileged: z.boolean().default(false),
  /** Takes the place of the earlier rules for that group or address. */
  replace: z.boolean().default(false),
});
export type AddRuleRequest = z.output<typeof addRuleSchema>;

const ruleSchema = rightsSchema.extend({ ...whomSchema.shape, created_by: z.string(), created_at: z.number() });
export type Rule = z.output<typeof ruleSchema>;

export const signInSettingsSchema = z.object({
  provider: z
    .object({
      issuer: z.string(),
      client_id: z.string(),
      has_secret: z.boolean(),
      groups_claim: z.string(),
      scopes: z.array(z.string()),
      own_ca: z.boolean(),
      label: z.string(),
      session_s: z.number(),
    })
    .nullable(),
  /** To register with the provider. */
  redirect_uri: z.string(),
  rules: z.array(ruleSchema),
});
export type SignInSettings = z.output<typeof signInSettingsSchema>;

export const endedSchema = z.object({
  sessions_ended: z.number(),
  /** Tokens that still work, and that those people made, or made the maker of. */
  tokens_left: z.array(z.string()),
});
export type Ended = z.output<typeof endedSchema>;

export const signInChangeSchema = signInSettingsSchema.extend(endedSchema.shape);
export type SignInChange = z.output<typeof signInChangeSchema>;

export const signInOfferSchema = z.object({
  provider: z.object({ label: z.string(), dashboard_url: z.string() }).nullable(),
});

export const CLIENTS = ["dashboard", "cli"] as const;
export type SignInClient = (typeof CLIENTS)[number];

export const beginSignInSchema = z.strictObject({
  client: z.enum(CLIENTS),
  /** Where the CLI listens on loopback. Without it, the browser shows a code to paste. */
  port: z.number().int().min(1024).max(65_535).optional(),
  /** Has the provider ask who it is, although the browser is logged in there. */
  ask_again: z.boolean().optional(),
});
export type BeginSignInRequest = z.output<typeof beginSignInSchema>;

/** `secret` stays with whoever began, and nobody else can finish. */
export const begunSchema = z.object({ url: z.url({ protocol: /^https?$/ }), secret: z.string() });
export const finishSignInSchema = z.strictObject({ code: z.string().max(8192), secret: z.string().max(200) });
export const signedInSchema = z.object({ name: z.string(), token: z.string(), expires_at: z.number() });

export const sessionListSchema = z.object({
  now: z.number(),
  sessions: z.array(
    z.object({
      id: z.string(),
      person: z.string(),
      client: z.enum(CLIENTS),
      /** The IP address that signed in. */
      address: z.string().nullable(),
      rights: z.array(rightsSchema),
      created_at: z.number(),
      expires_at: z.number(),
      /** It is the caller's. */
      current: z.boolean(),
    }),
  ),
});
export type SessionView = z.output<typeof sessionListSchema>["sessions"][number];

export const personQuerySchema = z.object({ person: text(300) });
