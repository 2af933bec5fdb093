import { execFileSync } from "node:child_process";
import { realpathSync } from "node:fs";

const GLIBC = /^lib(c|m|dl|rt|pthread|resolv|util)\.so/;

/** What must go with a copy of this Node, if it is only a launcher of `libnode`, as conda-forge's is. */
export function nodeLibraries() {
  const listing = execFileSync("ldd", [process.execPath], { encoding: "utf8" });
  const found = [...listing.matchAll(/(\S+) => (\/.*) \(0x/g)].map(([, name, path]) => ({
    name,
    path: realpathSync(path),
  }));
  return found.some(({ name }) => name.startsWith("libnode.")) ? found.filter(({ name }) => !GLIBC.test(name)) : [];
}
