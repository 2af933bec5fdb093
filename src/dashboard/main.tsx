import "./theme.css";
import "./layout.css";
import { options, render } from "preact";
import { printable } from "../core/text.ts";
import { App } from "./app.tsx";

// Preact keeps every string text. This also shows its control and direction characters as escapes, so that no log or
// name can reorder what stands around it.
options.vnode = (vnode) => {
  const node: { type: unknown; props: string | Record<string, unknown> } = vnode;
  if (typeof node.props === "string") node.props = printable(node.props);
  else if (typeof node.type === "string") {
    for (const name of ["title", "aria-label"]) {
      const value = node.props[name];
      if (typeof value === "string") node.props[name] = printable(value);
    }
  }
};

document.body.replaceChildren();
render(<App />, document.body);
