// What tests ask an engine most often. A request on its socket takes a fraction of the time that `docker` needs to start.
import { request } from "node:http";
import { buffer } from "node:stream/consumers";
import { HANG_MS, until } from "./process.mjs";

const HEADER_BYTES = 8;
const STDOUT = 1;

/** The engine sends a command's output in frames, each with its stream and its length. */
function framesOf(bytes: Buffer) {
  const frames: { stream: number; content: Buffer }[] = [];
  for (let at = 0; at < bytes.length; ) {
    const end = at + HEADER_BYTES + bytes.readUInt32BE(at + 4);
    frames.push({ stream: bytes[at], content: bytes.subarray(at + HEADER_BYTES, end) });
    at = end;
  }
  return frames;
}

export function engineAt(socketPath: string) {
  async function send(method: string, path: string, body?: object): Promise<Buffer> {
    const isTar = body instanceof Buffer;
    const headers = { "content-type": isTar ? "application/x-tar" : "application/json" };
    const reply = await new Promise((resolve, reject) => {
      request({ socketPath, method, path, headers, agent: false, signal: AbortSignal.timeout(HANG_MS) }, resolve)
        .on("error", reject)
        .end(isTar ? body : body && JSON.stringify(body));
    });
    const bytes = await buffer(reply);
    if (reply.statusCode >= 400) throw new Error(`The engine answered ${path} with ${reply.statusCode}: ${bytes}`);
    return bytes;
  }
  const ask = async (...given: Parameters<typeof send>) => JSON.parse(String(await send(...given)));

  return {
    /** A Compose project's running containers, or all of them, as the engine lists them. */
    containersOf(stack: string, all = false) {
      const filters = JSON.stringify({ label: [`com.docker.compose.project=${stack}`] });
      return ask("GET", `/containers/json?${new URLSearchParams({ all: String(all), filters })}`);
    },
    /** Makes an image of one layer, whose command is `sh`. */
    async importImage(name: string, layer: Buffer) {
      const query = new URLSearchParams({ fromSrc: "-", repo: name, changes: 'CMD ["sh"]' });
      const progress = String(await send("POST", `/images/create?${query}`, layer));
      if (progress.includes('"error"')) throw new Error(`The engine did not import ${name}: ${progress}`);
    },
    inspect: (container: string) => ask("GET", `/containers/${container}/json`),
    /** Runs a script in a container. Gives the trimmed stdout, and throws if it fails. */
    async sh(container: string, script: string): Promise<string> {
      const command = { Cmd: ["sh", "-c", script], AttachStdout: true, AttachStderr: true };
      const { Id } = await ask("POST", `/containers/${container}/exec`, command);
      const frames = framesOf(await send("POST", `/exec/${Id}/start`, {}));
      const { ExitCode } = await until(async () => {
        const state = await ask("GET", `/exec/${Id}/json`).catch(() => ({ ExitCode: "its container" }));
        return !state.Running && state;
      });
      const text = (some: typeof frames) => String(Buffer.concat(some.map(({ content }) => content)));
      if (ExitCode !== 0) throw new Error(`${script} in ${container} ended with ${ExitCode}:\n${text(frames)}`);
      return text(frames.filter(({ stream }) => stream === STDOUT)).trim();
    },
  };
}
