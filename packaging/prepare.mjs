// npm runs this before it packs tugd, and so also for an install from a git URL.
import { existsSync, mkdirSync, realpathSync, unlinkSync } from "node:fs";
import { join } from "node:path";
import { projectDir } from "./checkout.mjs";

/**
 * `npm install -g GIT_URL` prepares a temporary clone with a second `npm install`, which inherits `-g`. That one
 * sets the half-made installation aside and links the clone in its place, and the link dangles once the clone is gone.
 */
function undoGlobalLink() {
  const { _PACOTE_NO_PREPARE_: isGitClone, npm_config_global_prefix: prefix = "" } = process.env;
  const modules = join(prefix, "lib/node_modules");
  const link = join(modules, "tugd");
  if (!isGitClone || !existsSync(link) || realpathSync(link) !== realpathSync(projectDir)) return;
  unlinkSync(link);
  mkdirSync(link, { recursive: true });
}

undoGlobalLink();
await import("./build.mjs");
