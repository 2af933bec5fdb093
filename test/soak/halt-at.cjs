// Preloaded into every tugd of a host. /run/halt-at has a pattern and a number: the process that makes that many renames
// to such a path stops dead, so that the test can cut the power just there. A reboot empties /run.
const fs = require("node:fs");

const { rename } = fs;
fs.rename = (from, to, done) =>
  rename(from, to, (error) => {
    const [pattern, nth] = fs.existsSync("/run/halt-at") ? fs.readFileSync("/run/halt-at", "utf8").split(" ") : [];
    if (pattern && new RegExp(pattern).test(to)) {
      fs.appendFileSync("/run/halt-count", ".");
      if (fs.statSync("/run/halt-count").size === Number(nth)) {
        fs.writeFileSync("/run/halted", to);
        process.kill(process.pid, "SIGSTOP");
      }
    }
    done(error);
  });
