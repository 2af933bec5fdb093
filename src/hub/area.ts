import type { Checkin, Report } from "../protocol/checkin.ts";
import type { AddNodeRequest } from "../protocol/operator.ts";
import type { Access } from "../protocol/routes/contract.ts";
import type { Caller } from "./auth/caller.ts";
import type { HubRequest, Route } from "./http/route.ts";
import type { Hub } from "./hub.ts";
import type { NodeRow } from "./stacks/tables.ts";
import type { Tx } from "./store/transaction.ts";

/** A part of the hub: its routes, and where it has a say in the rest. Areas are asked in the order of `areas.ts`. */
export interface Area {
  readonly routes: readonly Route[];
  /** Before the hub serves. Background work starts here, with `hub.every`. */
  start?(hub: Hub): Promise<void>;
  /** After the last request, before the database closes. */
  stop?(hub: Hub): Promise<void>;
  /** Whose bearer this is, or nothing if it is not one of this area's. Operator tokens never come here. */
  authenticate?(hub: Hub, bearer: string, access: Access, request: HubRequest): Promise<Caller | undefined>;
  /** Refuses, by throwing, a request that its caller is otherwise allowed to make. */
  guard?(hub: Hub, route: Route, caller: Caller): Promise<void>;

  /** In the transaction of `node add`, also for a node that is there already. Gives fields of the join string. */
  onNodeAdded?(hub: Hub, tx: Tx, node: NodeRow, request: AddNodeRequest, actor: string): Promise<object | undefined>;
  onNodeRevoked?(hub: Hub, tx: Tx, node: NodeRow, actor: string): Promise<void>;

  /** Every check-in, once it is stored; `node` is as it was before. Write nothing unless there is news. */
  onCheckin?(hub: Hub, node: NodeRow, checkin: Checkin, changed: boolean): Promise<void>;
  /** Every report, once it is stored. A repeated heartbeat is not `changed`. */
  onReport?(hub: Hub, node: NodeRow, report: Report, changed: boolean): Promise<void>;
  /** Once for each report that ends a piece of work or has another result than the last. */
  onNews?(hub: Hub, node: NodeRow, report: Report): void;

  /** What the operator must know before accepting a hub that was started from a backup, in sentences. */
  reviewRestore?(hub: Hub): Promise<string[]>;
  /** In the transaction that accepts it. Counters rise by `jump`, past any that the lost hub can have given out. */
  onRestored?(hub: Hub, tx: Tx, jump: number, reviewedFromMs: number): Promise<void>;
}
