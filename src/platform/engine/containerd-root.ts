import { join } from "node:path";
import { systemDisk } from "../disk.ts";

const USUAL_ROOT = "/var/lib/containerd";
const USUAL_CONFIG = "/etc/containerd/config.toml";
/** An engine that has started a containerd of its own keeps its socket among its own files. */
const MANAGED_SOCKET = /\/docker[^/]*\/containerd\/containerd\.sock$/;

/** Where containerd keeps the images. The engine tells only the `socket` by which it reaches it, and not before 27. */
export async function containerdRoot(dataRoot: string, socket: string, configFile = USUAL_CONFIG): Promise<string> {
  if (MANAGED_SOCKET.test(socket)) return join(dataRoot, "containerd");
  const config = String((await systemDisk.read(configFile).catch(() => undefined)) ?? "");
  // Plugins have keys of this name too, each beneath its own heading.
  const [top = ""] = config.split(/^\s*\[/m);
  return /^\s*"?root"?\s*=\s*(["'])(\/.*?)\1/m.exec(top)?.[2] ?? USUAL_ROOT;
}
