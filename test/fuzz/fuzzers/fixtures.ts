import { fileURLToPath } from "node:url";
import { list } from "tar";

/** A file of the sample that tugd 0.1.0 wrote. */
export function releasedFile(path: string): Buffer {
  const pieces: Buffer[] = [];
  const file = fileURLToPath(new URL("../../fixtures/formats/0.1.0.tar.gz", import.meta.url));
  list({ file, sync: true, onReadEntry: (entry) => entry.on("data", (piece) => pieces.push(piece)) }, [path]);
  return Buffer.concat(pieces);
}
