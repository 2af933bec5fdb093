import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { createServer } from "node:net";
import { identify } from "./cleanup.mjs";
import { program } from "./components.mjs";
import { must, run, start, untilReady } from "./process.mjs";
import { track } from "./track.mjs";

// The private folders keep engines apart: each would otherwise use the machine's containerd and settings.
const init = `
  mount -t tmpfs tmpfs /run
  [ ! -d /etc/docker ] || mount -t tmpfs tmpfs /etc/docker
  "$0" link set lo up
  echo ready
  while :; do sleep 3600 & wait; done`;

/**
 * Unnamed network, mount and PID namespaces. When their first process dies, the kernel ends every
 * process in them and drops their mounts, links and firewall rules.
 */
export async function startNamespace() {
  const flags = ["--net", "--mount", "--propagation", "slave", "--pid", "--mount-proc", "--kill-child"];
  const holder = start(["unshare", ...flags, "sh", "-ec", init, program("ip")]);
  await untilReady(holder, "A namespace", () => holder.stdout.includes("ready"));
  const pid = Number(readFileSync(`/proc/${holder.pid}/task/${holder.pid}/children`, "utf8"));
  const end = track({ process: identify(pid) });
  const nsenter = [program("nsenter"), "--target", String(pid), "--net"];
  const relays = [];
  const inside = (argv) => [...nsenter, "--", ...argv];

  return {
    pid,
    /** A command line that runs in the namespace's network, with the machine's files and process ids. */
    inside,
    /** A command line that runs in all its namespaces, and so cannot outlive them. */
    confined: (argv) => [...nsenter, "--mount", "--pid", "--", ...argv],
    exec: (argv, options) => run(inside(argv), options),
    spawn: (argv, options) => start(inside(argv), options),
    /** The body of a page, as seen from inside. Throws unless it answers 2xx. */
    get: (url) => must(inside([program("busybox"), "wget", "-q", "-Y", "off", "-O-", url]), { timeoutMs: 20_000 }),
    /** Makes a port of the namespace reachable from the test, and gives its `http://` address. */
    async expose(port, address = "127.0.0.1") {
      const relay = await startRelay(inside([program("busybox"), "nc", address, String(port)]));
      relays.push(relay);
      return `http://127.0.0.1:${relay.address().port}`;
    },
    async stop() {
      for (const relay of relays) relay.close();
      await end();
      await holder.exited;
    },
  };
}

function startRelay([file, ...args]) {
  const server = createServer({ pauseOnConnect: true }, (socket) => {
    spawn(file, args, { stdio: [socket, socket, "ignore"] }).unref();
    socket.destroy();
  });
  return new Promise((resolve) => server.unref().listen(0, "127.0.0.1", () => resolve(server)));
}
