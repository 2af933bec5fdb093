// Usage: node test/lab/setup.mjs [COMPONENT]...   With no component, it sets up all that the tests need.
import { components, lacking } from "./components.mjs";
import { installComponents } from "./install.mjs";
import { systemdArchive } from "./systemd-image.mjs";

const asked = process.argv.slice(2);
await import("../../packaging/build.mjs");
await installComponents(asked.length > 0 ? asked : Object.keys(components).filter((name) => name !== "nomad"));
if (asked.length === 0 && lacking(["mmdebstrap"]).length === 0) await systemdArchive();
