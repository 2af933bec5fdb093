import { randomBytes } from "node:crypto";
import { lacking, program } from "../../test/lab/components.mjs";
import { linkCompose } from "../../test/lab/compose.mjs";
import { importBusybox, ping, startEngine } from "../../test/lab/engine.mjs";
import { installComponents } from "../../test/lab/install.mjs";
import { run } from "../../test/lab/process.mjs";
import { track } from "../../test/lab/track.mjs";

const HELPER_IMAGE = "tugd.local/helper:1";

async function findEngine() {
  const socketPath = /^unix:\/\/(.+)/.exec(process.env.DOCKER_HOST || "unix:///var/run/docker.sock")?.[1];
  return socketPath && (await ping(socketPath)) ? socketPath : undefined;
}

/** Installs what the engine needs, or ends the process and says what is lacking. */
export async function installForEngine() {
  const components = [(await findEngine()) ? "image" : "engine", "compose-newest"];
  await installComponents(components);
  const missing = lacking(components);
  if (missing.length === 0) return;
  const why = missing.includes("root") ? " No Docker engine answers this user, and a private one needs root." : "";
  const names = missing.map((name) => (name === "compose-newest" ? "Docker Compose 2.26 or later" : name));
  console.error(`The demo needs ${names.join(", ")}.${why}`);
  process.exit(1);
}

/** The machine's engine if one answers, else a private one; with an image, and names that collide with nothing. */
export async function findOrStartEngine(dir, say) {
  const found = await findEngine();
  say(found ? `Using the Docker engine at ${found}.` : "No local Docker engine answers: starting a private one.");
  const own = found ? undefined : await startEngine({ engine: "machine" });
  const env = { ...linkCompose(dir, "newest"), HOME: dir, DOCKER_HOST: `unix://${own?.socketPath ?? found}` };
  const stack = `tugd-demo-${randomBytes(3).toString("hex")}`;
  const image = `${stack}/busybox:1`;
  const imageId = await importBusybox(env, image);
  if (found) {
    const docker = (...args) => track({ command: { argv: [program("docker"), ...args], env } });
    // By id, because tugd gives the image a tag of its own too.
    docker("rmi", "--force", imageId);
    const hadHelper = (await run([program("docker"), "image", "inspect", HELPER_IMAGE], { env })).exitCode === 0;
    if (!hadHelper) docker("rmi", HELPER_IMAGE);
    // What the container wrote belongs to root, so only a container can delete it for another user.
    docker("run", "--rm", "-v", `${dir}/node:/node`, image, "rm", "-rf", "/node/stacks");
    docker("compose", "--project-name", stack, "down");
    docker("compose", "--project-name", `${stack}-swap`, "down");
  }
  return {
    env,
    stack,
    image,
    urlOf: async (port) => (own ? own.namespace.expose(port) : `http://127.0.0.1:${port}`),
    /** A command line that runs where the engine's ports are. */
    beside: (argv) => (own ? own.namespace.inside(argv) : argv),
  };
}
