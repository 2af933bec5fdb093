import { batches } from "../../src/hub/store/batches.ts";
import type { TestHub } from "./harness.ts";

/** Copies what the hub has stored of one node `count` times, which is far quicker than enrolling them. */
export async function cloneNode({ hub }: TestHub, original: string, count: number) {
  const ids = Array.from({ length: count }, (_, at) => `node-${String(at).padStart(5, "0")}`);
  await hub.write([], async ({ db }) => {
    for (const table of ["nodes", "node_specs", "node_stacks"] as const) {
      const rows = await db.selectFrom(table).selectAll().where("node_id", "=", original).execute();
      for (const batch of batches(ids.flatMap((node_id) => rows.map((row) => ({ ...row, node_id }))))) {
        await db.insertInto(table).values(batch).execute();
      }
    }
  });
}
