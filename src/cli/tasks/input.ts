// This process's stdin, sent to a command on a node. A frame costs every process on its way about the same whatever its
// size, so a dump goes in large ones, and is read straight into them.
import { once } from "node:events";
import { createReadStream, fstatSync } from "node:fs";
import { Socket, type SocketConstructorOpts } from "node:net";
import { BATCH_BYTES } from "../../platform/bytes-sender.ts";
import { type Channel, onAbort } from "../../platform/channel.ts";
import { tell } from "../../protocol/tasks.ts";

/** How long what a pipe has given waits for more. */
const GATHER_MS = 2;

export async function sendInput(channel: Channel): Promise<void> {
  const stdin = fstatSync(0);
  if (stdin.isFIFO() || stdin.isSocket()) await sendPipe(channel);
  else if (stdin.isFile()) await sendAll(createReadStream("", { fd: 0, highWaterMark: BATCH_BYTES }), channel);
  else await sendAll(process.stdin, channel);
  await tell(channel, { type: "eof" });
}

async function sendAll(chunks: AsyncIterable<Buffer>, channel: Channel): Promise<void> {
  for await (const chunk of chunks) {
    if (channel.closed.aborted) return;
    await channel.send(chunk);
  }
}

async function sendPipe(channel: Channel): Promise<void> {
  let block = Buffer.alloc(0);
  let [sent, filled] = [0, 0];
  let gathering: NodeJS.Timeout | undefined;
  const flush = (): void => {
    clearTimeout(gathering);
    if (sent === filled) return;
    pipe.pause();
    void channel.send(block.subarray(sent, filled)).then(() => pipe.resume());
    sent = filled;
  };
  const buffer = (): Buffer => {
    if (filled === block.length) [block, sent, filled] = [Buffer.allocUnsafe(BATCH_BYTES), 0, 0];
    return block.subarray(filled);
  };
  const callback = (bytes: number): void => {
    if (sent === filled) gathering = setTimeout(flush, GATHER_MS);
    filled += bytes;
    if (filled === block.length) flush();
  };
  const pipe = new Socket({ fd: 0, writable: false, onread: { buffer, callback } } as SocketConstructorOpts);
  onAbort(channel.closed, () => pipe.destroy());
  await once(pipe.resume(), "end", { signal: channel.closed });
  flush();
}
