// A contract says what a route takes and gives, once for the hub and all its callers. This file imports no code,
// so that the dashboard can use it in the browser.
import type { z } from "zod";
import type { Role } from "../operator.ts";

/** Who may call a route. A caller is also held to the `:env` and `:stack` in the route's path. */
export interface Access {
  /** Anyone: no bearer is looked at. */
  readonly open?: true;
  readonly node?: true;
  readonly placement?: true;
  readonly join?: true;
  /** Operators with this role or a higher one. */
  readonly role?: Role;
  /** The route reaches beyond one stack (`env`) or one environment (`hub`), so a token limited that way is refused. */
  readonly reach?: "env" | "hub";
}

export interface Contract {
  readonly method: "GET" | "POST" | "PUT" | "DELETE";
  /** With `:name` for one segment, and a final `*` for the rest. */
  readonly path: string;
  readonly summary: string;
  readonly access: Access;
  readonly query?: z.ZodType;
  /** A JSON body. Without it, the handler may read the request's bytes itself. */
  readonly body?: z.ZodType;
  /** For the OpenAPI document, when `body` lets anything pass so that the handler can word its own refusals. */
  readonly bodyShape?: z.ZodType;
  readonly maxBodyBytes?: number;
  /** Without it the handler can return no JSON, so the OpenAPI document lacks no schema. */
  readonly reply?: z.ZodType;
  /** What a client checks in place of `reply`, on a route that servers other than the hub answer too. */
  readonly anyServersReply?: z.ZodType;
  /** Media types, for a body or a reply that is not JSON. */
  readonly consumes?: string;
  readonly produces?: string;
  /** The request becomes a WebSocket. */
  readonly stream?: true;
}

/** The contracts of one subject, by name. */
export type Api = Readonly<Record<string, Contract>>;

export type ParamNames<Path extends string> = Path extends `${string}:${infer Rest}`
  ? Rest extends `${infer Name}/${infer Tail}`
    ? Name | ParamNames<Tail>
    : Rest
  : Path extends `${string}*`
    ? "*"
    : never;

/** What a contract's schema for `Part` gives, or `Otherwise` if it has none. */
export type Parsed<C, Part extends keyof Contract, Otherwise = undefined> =
  C extends Record<Part, infer Schema> ? z.output<Schema> : Otherwise;

type Unchanged<T> = T extends object ? { readonly [Key in keyof T]: Unchanged<T[Key]> } : T;
type QueryValue = string | number | boolean | undefined;

export type BodyOf<C> = C extends { body: infer Schema } ? Unchanged<z.input<Schema>> : never;
export type ReplyOf<C> = Parsed<C, "anyServersReply", Parsed<C, "reply", unknown>>;

/** What a caller supplies. */
export type Input<C extends Contract> = ([ParamNames<C["path"]>] extends [never]
  ? { readonly params?: undefined }
  : { readonly params: Readonly<Record<ParamNames<C["path"]>, string>> }) &
  (C extends { query: infer Schema }
    ? { readonly query?: { readonly [Name in keyof z.input<Schema>]?: QueryValue } }
    : { readonly query?: undefined }) &
  (C extends { body: z.ZodType } ? { readonly body: BodyOf<C> } : { readonly body?: undefined });

export interface AnyInput {
  readonly params?: Readonly<Record<string, string>> | undefined;
  readonly query?: Readonly<Record<string, QueryValue>> | undefined;
  readonly body?: unknown;
}

/** An argument that may be left out when none of its fields is required. */
export type Argument<T> = Partial<T> extends T ? [input?: T] : [input: T];

export function pathOf({ path }: Pick<Contract, "path">, { params = {}, query = {} }: AnyInput = {}): string {
  const filled = path.replace(/:(\w+)/g, (_, name: string) => encodeURIComponent(params[name] ?? ""));
  const pairs = Object.entries(query).filter(([, value]) => value !== undefined);
  const search = new URLSearchParams(pairs.map(([name, value]): [string, string] => [name, String(value)]));
  return pairs.length > 0 ? `${filled}?${search}` : filled;
}

export interface Outgoing {
  readonly method: Contract["method"];
  /** With its query. */
  readonly path: string;
  readonly json: unknown;
}

/** How one kind of caller reaches its server. `Options` are what it takes beside the input, such as a deadline. */
export interface Transport<Options, Unreadable> {
  /** Gives the reply's JSON, and throws for a refusal. */
  send(request: Outgoing, options: Options & AnyInput, contract: Contract): Promise<unknown>;
  /** For a reply that breaks the contract. */
  unreadable(options: Options): Unreadable;
}

export type Client<Options, Unreadable = never> = <C extends Contract>(
  contract: C,
  ...input: Argument<Input<C> & Options>
) => Promise<ReplyOf<C> | Unreadable>;

export function client<Options, Unreadable = never>(
  transport: Transport<Options, Unreadable>,
): Client<Options, Unreadable> {
  const call = async (contract: Contract, input = {} as Options & AnyInput): Promise<unknown> => {
    const request = { method: contract.method, path: pathOf(contract, input), json: input.body };
    const json = await transport.send(request, input, contract);
    const parsed = (contract.anyServersReply ?? contract.reply)?.safeParse(json);
    if (!parsed) return json;
    return parsed.success ? parsed.data : transport.unreadable(input);
  };
  return call as Client<Options, Unreadable>;
}
