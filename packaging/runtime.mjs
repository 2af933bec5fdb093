// Gets the programs that go into a package: Node, from its project or from a path, and restic.
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, readFileSync, realpathSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { Refusal } from "./command.mjs";
import { architectureOf, librariesOf, stripped } from "./elf.mjs";

export const NODE_MIRROR = "https://nodejs.org/dist";
const MAX_BYTES = 512 * 2 ** 20;
/** What the Node project's own builds need. Those from 25 on need libatomic. */
const COMMON_LIBRARY = /^(ld-linux-[\w-]+|lib(c|m|dl|rt|pthread|resolv|util|gcc_s|stdc\+\+|atomic))\.so\./;
const LICENCE_PLACES = ["LICENSE", "share/doc/node/LICENSE", "share/doc/nodejs/LICENSE", "share/doc/nodejs/copyright"];

/** Refuses a program that would not start on a bare host of that architecture. */
function checked(program, name, arch) {
  const found = architectureOf(program);
  if (found !== arch) {
    const kind = found ? `is for ${found}` : "is not a Linux program for x64 or arm64";
    throw new Refusal(`${name} ${kind}, and the package is for ${arch}.`, `Give a build for linux-${arch}.`);
  }
  const unusual = librariesOf(program).filter((library) => !COMMON_LIBRARY.test(library));
  if (unusual.length === 0) return program;
  throw new Refusal(
    `${name} needs ${unusual.join(", ")}, which a bare host lacks.`,
    "Give a build that is one file, as its own project's are.",
  );
}

export function programAt(path, arch) {
  if (!statSync(path, { throwIfNoEntry: false })?.isFile()) {
    throw new Refusal(`${path} is not a file.`, "Give the path of the program itself.");
  }
  return checked(readFileSync(path), path, arch);
}

function asRuntime(program, name, licence) {
  // Read, not asked: it may be for another architecture.
  const at = program.indexOf("node.js/v");
  const [, version, major, minor] =
    /^node\.js\/v((\d+)\.(\d+)\.\d+)/.exec(program.toString("latin1", at, at + 32)) ?? [];
  if (!version || major * 1000 + Number(minor) < 20_019) {
    throw new Refusal(`${name} is ${version ? `Node.js ${version}` : "not Node.js"}.`, "Give Node.js 20.19 or later.");
  }
  return {
    version,
    program: stripped(program),
    licence: licence ?? `Node.js ${version}: see https://github.com/nodejs/node/blob/v${version}/LICENSE\n`,
  };
}

export function nodeAt(path, arch) {
  const program = programAt(path, arch);
  const licence = LICENCE_PLACES.map((place) => join(dirname(realpathSync(path)), "..", place)).find(existsSync);
  const runtime = asRuntime(program, path, licence && readFileSync(licence));
  if (!licence) console.error(`No LICENSE lies beside ${path}, so the package only says where Node's licence is.`);
  return runtime;
}

/** With curl, which knows proxies and the machine's CAs. */
function download(url) {
  const flags = "--fail --silent --show-error --location --proto-redir =https --connect-timeout 30 --max-time 900";
  try {
    return execFileSync("curl", [...flags.split(" "), "--url", url], { maxBuffer: MAX_BYTES, stdio: "pipe" });
  } catch (error) {
    throw new Refusal(
      `Could not download ${url}: ${String(error.stderr ?? error.message).trim()}`,
      "Try again, name another server with --mirror, or give a Node of your own with --node PATH.",
    );
  }
}

/** The newest release that is an LTS, or else that is of the `wanted` line or version. */
function chooseRelease(mirror, wanted) {
  const numbers = ({ version }) => version.slice(1).split(".").map(Number);
  const rank = (release) => numbers(release).reduce((sum, number) => sum * 1000 + number);
  const [release] = releasesAt(mirror)
    .filter(({ version }) => /^v\d+\.\d+\.\d+$/.test(version))
    .filter(({ version, lts }) => (wanted ? `${version}.`.startsWith(`v${wanted.replace(/^v/, "")}.`) : lts))
    .sort((a, b) => rank(b) - rank(a));
  if (release) return release.version;
  throw new Refusal(`${mirror} lists no Node.js ${wanted ?? "LTS"}.`, "Choose another with --node-version.");
}

function releasesAt(mirror) {
  const text = String(download(`${mirror}/index.json`));
  try {
    return [...JSON.parse(text)];
  } catch {
    throw new Refusal(`${mirror}/index.json is not a list of releases.`, `Give --mirror a copy of ${NODE_MIRROR}.`);
  }
}

export function downloadNode({ mirror, wanted, arch }) {
  const version = chooseRelease(mirror, wanted);
  const name = `node-${version}-linux-${arch}`;
  const sums = String(download(`${mirror}/${version}/SHASUMS256.txt`)).split("\n");
  const [expected] = sums.map((line) => line.trim().split(/\s+/)).find(([, file]) => file === `${name}.tar.gz`) ?? [];
  if (!expected) throw new Refusal(`No checksum is published for ${name}.tar.gz.`, "Choose another --node-version.");
  console.error(`Downloading ${name}.tar.gz.`);
  const archive = download(`${mirror}/${version}/${name}.tar.gz`);
  if (createHash("sha256").update(archive).digest("hex") !== expected) {
    throw new Refusal(`${name}.tar.gz does not match its published checksum.`, "Nothing was built. Try again.");
  }
  const member = (path) => execFileSync("tar", ["-xzO", `${name}/${path}`], { input: archive, maxBuffer: MAX_BYTES });
  return asRuntime(checked(member("bin/node"), name, arch), name, member("LICENSE"));
}
