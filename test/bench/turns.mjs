// With --beside, two processes measure a row. Only one of them works at a time, so a slow spell hits both builds alike.
import { once } from "node:events";

export async function awaitTurn() {
  process.send("wait");
  await once(process, "message");
}

export const endTurn = () => process.send("end");

/** Lets the other build, if there is one, do its next piece of work. */
export async function passTurn() {
  endTurn();
  await awaitTurn();
}
