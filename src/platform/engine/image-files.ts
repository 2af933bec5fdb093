import { posix } from "node:path";
import { Header } from "tar/header";
import { PROJECT_LABEL, SERVICE_LABEL } from "./engine.ts";
import { removeLeftBehind, removeOwn } from "./helper.ts";
import { text } from "./replies.ts";
import type { EngineSocket } from "./socket.ts";

const READER_LABEL = "dev.tugd.reads-image";
/** The engine may first have to unpack the image, or fill its volumes. */
const TIMEOUT_MS = 300_000;
const MAX_LINKS = 8;
const BLOCK_BYTES = 512;

/** The engine gives files only of a container, so this makes one, which is never started. */
export async function readImageFiles(socket: EngineSocket, image: string, paths: readonly string[]): Promise<string[]> {
  await removeLeftBehind(socket, READER_LABEL);
  // An image that Compose built has its project's labels, which would make this a container of that stack.
  const Labels = { [READER_LABEL]: "true", [PROJECT_LABEL]: "", [SERVICE_LABEL]: "" };
  const json = { Image: image, Entrypoint: ["/never-started"], User: "0", Labels, HostConfig: { NetworkMode: "none" } };
  const request = { method: "POST", json, timeoutMs: TIMEOUT_MS } as const;
  const id =
    (await socket.json("/containers/create", request, ({ Id }: { Id: string }) => encodeURIComponent(text(Id)))) ?? "";
  try {
    const texts: string[] = [];
    for (const path of paths) texts.push(await readFile(socket, id, path));
    return texts;
  } finally {
    await removeOwn(socket, id, TIMEOUT_MS);
  }
}

async function readFile(socket: EngineSocket, id: string, path: string, linksLeft = MAX_LINKS): Promise<string> {
  const route = `/containers/${id}/archive`;
  const archive = await socket.bytes(route, { query: { path }, absent: [404], timeoutMs: TIMEOUT_MS });
  if (!archive) return "";
  const { type, linkpath, content } = socket.understood(route, () => firstMember(archive));
  if (type !== "SymbolicLink") return type === "File" ? content.toString() : "";
  return linksLeft > 0 ? readFile(socket, id, posix.resolve(posix.dirname(path), linkpath), linksLeft - 1) : "";
}

function firstMember(archive: Buffer, longLink?: string): { type: string; linkpath: string; content: Buffer } {
  const { type, size = 0, linkpath = "" } = new Header(archive);
  const content = archive.subarray(BLOCK_BYTES, BLOCK_BYTES + size);
  if (type !== "ExtendedHeader") return { type, linkpath: longLink ?? linkpath, content };
  const rest = archive.subarray(BLOCK_BYTES * (1 + Math.ceil(size / BLOCK_BYTES)));
  return firstMember(rest, / linkpath=(.*)/.exec(content.toString())?.[1]);
}
