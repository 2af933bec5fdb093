/** Times, device, inode, mode, owner and size. */
const STAT_BYTES = 40;
const HAS_MORE_FLAGS = 0x4000;

/**
 * The paths in Git's index, versions 2 to 4 (gitformat-index(5)). What a split or damaged index does not show counts as
 * untracked, which at worst asks for a line in .tugdignore.
 */
export function* trackedPaths(index: Buffer, hashBytes: number): Generator<string> {
  if (index.length < 12 || index.toString("latin1", 0, 4) !== "DIRC") return;
  const sharesPrefixes = index.readUInt32BE(4) === 4;
  let name: Buffer = Buffer.alloc(0);
  let start = 12;
  for (let left = index.readUInt32BE(8); left > 0 && start + STAT_BYTES + hashBytes + 2 < index.length; left--) {
    let at = start + STAT_BYTES + hashBytes;
    at += index.readUInt16BE(at) & HAS_MORE_FLAGS ? 4 : 2;
    // Version 4 says how many bytes to drop from the previous name, seven bits at a time.
    let dropped = sharesPrefixes ? -1 : name.length;
    for (let more = sharesPrefixes; more; at++) {
      dropped = (dropped + 1) * 128 + ((index[at] ?? 0) & 0x7f);
      more = (index[at] ?? 0) >= 0x80;
    }
    const end = index.indexOf(0, at);
    if (end < 0 || dropped > name.length) return;
    name = Buffer.concat([name.subarray(0, name.length - dropped), index.subarray(at, end)]);
    if (name.length > 0) yield name.toString();
    start = sharesPrefixes ? end + 1 : start + Math.ceil((end + 1 - start) / 8) * 8;
  }
}
