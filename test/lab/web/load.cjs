// Usage: load.cjs '{"name": {"url": …, "kind"?: …, "rate"?: 100, "host"?: …}}'; web.ts lists the kinds.
// Sends requests at a fixed rate, whatever became of the last. Says "ready" once each path has answered, and prints
// what it has seen at each SIGUSR2, counting anew from there, and at SIGTERM.
const { Agent, get } = require("node:http");

/** Only ends a request that hangs. On a loaded machine a held connection can wait for most of a test's `drain_s`. */
const TIMEOUT_MS = 150_000;
const PING_MS = 500;
const paths = Object.entries(JSON.parse(process.argv[2]));
const fresh = () => ({ sent: 0, failed: 0, slowestMs: 0, versions: [], clients: [], errors: [] });
const seen = Object.fromEntries(paths.map(([name]) => [name, fresh()]));
const answered = new Set();
const open = new Set();
const timers = [];
const add = (list, value) => list.includes(value) || list.length >= 20 || list.push(value);

function hasAnswered(name) {
  if (!answered.has(name) && answered.add(name).size === paths.length) console.log("ready");
}

function ask(name, { url, host, kind }, agent) {
  const began = performance.now();
  const done = new Promise((resolve, reject) => {
    const options = { agent, headers: host ? { host } : {}, signal: AbortSignal.timeout(TIMEOUT_MS) };
    get(url, options, (response) => {
      let body = "";
      if (kind === "download") hasAnswered(name);
      response.on("data", (chunk) => (body = (body + chunk).slice(0, 200))).on("error", reject);
      response.on("end", () => (response.statusCode === 200 ? resolve(body) : reject(new Error(response.statusCode))));
    }).on("error", reject);
  })
    .then(
      (body) => {
        hasAnswered(name);
        const [version, client] = body.trim().split(" ");
        if (kind !== "download") add(seen[name].versions, version);
        if (kind !== "download") add(seen[name].clients, client);
      },
      (error) => {
        // Until a path has answered once, it is still being set up.
        if (!answered.has(name)) return;
        seen[name].failed++;
        add(seen[name].errors, `${error.code ?? error.message} at ${new Date().toISOString().slice(14, 21)}`);
      },
    )
    .then(() => {
      seen[name].sent++;
      seen[name].slowestMs = Math.max(seen[name].slowestMs, Math.round(performance.now() - began));
      open.delete(done);
    });
  open.add(done);
}

/** Its `slowestMs` is how long it lasted, and it counts as failed once the server has ended it. */
function openSocket(name, { url, kind }) {
  const key = { "sec-websocket-key": Buffer.alloc(16).toString("base64"), "sec-websocket-version": 13 };
  const headers = { connection: "upgrade", upgrade: "websocket", ...key };
  const began = performance.now();
  get(url, { agent: false, headers }).on("upgrade", (_, socket) => {
    hasAnswered(name);
    if (kind === "socket") timers.push(setInterval(() => socket.write("ping"), PING_MS));
    socket.on("data", () => seen[name].sent++).on("error", () => {});
    socket.on("close", () =>
      Object.assign(seen[name], { failed: 1, slowestMs: Math.round(performance.now() - began) }),
    );
  });
}

function tell() {
  console.log(JSON.stringify(seen));
  for (const [name] of paths) seen[name] = fresh();
}

for (const [name, path] of paths) {
  const agent =
    ["kept-alive", "idle"].includes(path.kind) && new Agent({ keepAlive: true, maxFreeSockets: 2, scheduling: "fifo" });
  if (path.kind?.endsWith("socket")) openSocket(name, path);
  else if (["download", "idle"].includes(path.kind)) ask(name, path, agent);
  else timers.push(setInterval(() => ask(name, path, agent), 1000 / (path.rate ?? 100)));
}
// A download or a socket may end before it is asked about.
setInterval(() => {}, 60_000);
process.on("SIGUSR2", tell);
process.on("SIGTERM", async () => {
  timers.forEach(clearInterval);
  await Promise.all(open);
  tell();
  process.stdout.write("", () => process.exit(0));
});
