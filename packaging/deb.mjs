// Builds tugd_<version>_<architecture>.deb around what the tarball holds, and prints its path.
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { mkdirSync, symlinkSync } from "node:fs";
import { join, resolve } from "node:path";
import { gzipSync } from "node:zlib";
import { projectDir as root } from "./checkout.mjs";
import { command } from "./command.mjs";
import { readCommands } from "./command-tree.mjs";
import { buildDate, CONTENT_USAGE, contentOptions, contents, copies, filesUnder, read, withTree } from "./contents.mjs";
import { librariesOf } from "./elf.mjs";
import { manPage } from "./man-page.mjs";

const DEBIAN_ARCHITECTURES = { x64: "amd64", arm64: "arm64" };

const gzip = (content) => gzipSync(content, { level: 9 });
const completion = (shell) => execFileSync(process.execPath, [join(root, "dist/tugd.cjs"), "completion", shell]);

/** systemd would look in /usr/local/bin first, where the install kit may have left another tugd. */
const unit = (name) => String(read(`systemd/${name}`)).replace(/^ExecStart=tugd /m, "ExecStart=/usr/bin/tugd ");

function changelog({ version, date, maintainer }) {
  const stamp = date.toUTCString().replace("GMT", "+0000");
  return `tugd (${version}) unstable; urgency=medium\n\n  * Build of tugd ${version}.\n\n -- ${maintainer}  ${stamp}\n`;
}

function payload(program, commands, release) {
  // apt upgrades such a node.
  const units = filesUnder("systemd").filter((name) => name !== "tugd-upgrade.service");
  const runtimes = ["node", "restic"].filter((name) => program[`licenses/${name}.txt`]);
  return {
    // All of it, for the hub hands it to new nodes.
    ...Object.fromEntries(Object.entries(program).map(([path, content]) => [`usr/lib/tugd/${path}`, content])),
    ...Object.fromEntries(units.map((name) => [`usr/lib/systemd/system/${name}`, unit(name)])),
    ...copies("packaging/prometheus", "usr/share/tugd/prometheus", ["alerts.yml"]),
    ...copies("dist/schemas", "usr/share/tugd/schemas", filesUnder("dist/schemas")),
    ...copies("docs", "usr/share/doc/tugd", filesUnder("docs")),
    ...copies("examples", "usr/share/doc/tugd/examples", ["agent.yaml"]),
    "usr/share/doc/tugd/copyright": [
      read("dist/copyright"),
      ...runtimes.map((name) => `== ${name} ==\n\nSee /usr/lib/tugd/licenses/${name}.txt.\n`),
    ].join("\n"),
    "usr/share/doc/tugd/changelog.Debian.gz": gzip(changelog(release)),
    "usr/share/man/man1/tugd.1.gz": gzip(manPage(commands, release)),
    "usr/share/bash-completion/completions/tugd": completion("bash"),
    "usr/share/zsh/vendor-completions/_tugd": completion("zsh"),
    "usr/share/fish/vendor_completions.d/tugd.fish": completion("fish"),
    "usr/share/lintian/overrides/tugd": read("packaging/debian/lintian-overrides"),
  };
}

function controlFiles(files, { version, architecture, maintainer }) {
  const sizeKiB = Object.values(files).reduce((sum, content) => sum + Math.ceil(content.length / 1024), 0);
  const MORE = librariesOf(files["usr/lib/tugd/runtime/node"]).includes("libatomic.so.1") ? ", libatomic1" : "";
  const values = { MORE, VERSION: version, ARCHITECTURE: architecture, SIZE: sizeKiB, MAINTAINER: maintainer };
  const md5 = (content) => createHash("md5").update(content).digest("hex");
  return {
    ...copies("packaging/debian", "DEBIAN", ["postinst", "prerm", "postrm"]),
    "DEBIAN/control": String(read("packaging/debian/control")).replace(/@([A-Z]+)@/g, (_, name) => values[name]),
    "DEBIAN/md5sums": Object.entries(files)
      .map(([path, content]) => `${md5(content)}  ${path}\n`)
      .join(""),
  };
}

function assemble(tree, output) {
  mkdirSync(join(tree, "usr/bin"));
  symlinkSync("../lib/tugd/bin/tugd", join(tree, "usr/bin/tugd"));
  const env = { DPKG_DEB_COMPRESSOR_TYPE: "xz", DPKG_DEB_COMPRESSOR_LEVEL: "2", ...process.env };
  execFileSync("dpkg-deb", ["--root-owner-group", "--build", tree, output], { env, stdio: ["ignore", 2, 2] });
}

const options = { ...contentOptions, revision: { type: "string", default: "1" } };

await command(`npm run deb -- ${CONTENT_USAGE} [--revision N]`, options, async (flags) => {
  const { manifest, files: program } = contents(flags);
  const release = {
    // In Debian's order, 1.0.0~rc.1 comes before 1.0.0.
    version: `${manifest.version.replace("-", "~")}-${flags.revision}`,
    architecture: DEBIAN_ARCHITECTURES[manifest.arch],
    // Whoever builds it, by Debian's usual variables. The field must have an address; .invalid says that there is none.
    maintainer: `${process.env.DEBFULLNAME || "Local build"} <${process.env.DEBEMAIL || "nobody@tugd.invalid"}>`,
    date: buildDate(),
  };
  const files = payload(program, await readCommands(), release);
  const output = resolve(flags.out, `tugd_${release.version}_${release.architecture}.deb`);
  mkdirSync(flags.out, { recursive: true });
  await withTree({ ...files, ...controlFiles(files, release) }, (tree) => assemble(tree, output));
  return output;
});
