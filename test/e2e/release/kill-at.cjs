// Preloaded into tugd: kills it after its Nth durable step, which is a rename or the start or end of a Compose run.
const children = require("node:child_process");
const files = require("node:fs");

let left = Number(process.env.KILL_AT_STEP);

function step() {
  if (--left === 0) process.kill(process.pid, "SIGKILL");
}

const { rename } = files;
files.rename = (from, to, done) =>
  rename(from, to, (error) => {
    if (!error) step();
    done(error);
  });

const { spawn } = children;
children.spawn = (...args) => {
  const child = spawn(...args);
  if (args[1].includes("up") || args[1].includes("down")) child.once("spawn", step).once("exit", step);
  return child;
};
