// Usage: node test/lab/setup.mjs [COMPONENT]...   With no component, it sets up all of them.
import { components } from "./components.mjs";
import { installComponents } from "./install.mjs";
import { prepareCheckout } from "./prepare.mjs";

const asked = process.argv.slice(2);
prepareCheckout();
await installComponents(asked.length > 0 ? asked : Object.keys(components));
