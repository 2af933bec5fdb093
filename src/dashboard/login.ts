import { get, Refusal, session } from "./api.ts";
import { h, update } from "./dom.ts";

export function brand(): HTMLElement {
  return h("span", { class: "brand" }, h("img", { src: "dashboard.svg", alt: "", width: 26, height: 26 }), "tugd");
}

/** Asks until the hub accepts a token. */
export function logIn(notice = ""): Promise<void> {
  // The field has no name, so not even a form that was sent would put the token in an address.
  const field = h("input", { id: "token", type: "password", required: true, autocomplete: "current-password" });
  const problem = h("p", { role: "alert", class: "problem" }, notice);
  const form = h(
    "form",
    { class: "card login" },
    h("h1", {}, brand()),
    h("label", { for: "token" }, "Token"),
    field,
    problem,
    h("button", { class: "primary" }, "Sign in"),
    h("p", { class: "quiet" }, "A viewer's token is enough: ", h("code", {}, "tugd token create NAME --role viewer")),
  );
  document.title = "Sign in · tugd";
  document.body.replaceChildren(h("main", {}, form));
  field.focus();
  return new Promise((resolve) => {
    form.addEventListener("submit", async (event) => {
      event.preventDefault();
      const token = field.value.trim();
      const refusal = await refusalOf(token);
      if (refusal) return update(problem, refusal);
      session.begin(token);
      resolve();
    });
  });
}

async function refusalOf(token: string): Promise<string | undefined> {
  if (!/^[!-~]+$/.test(token)) return "That is not a token: it has spaces or unusual characters.";
  return get("/v1/envs", { token }).then(
    () => undefined,
    (error) => (error instanceof Refusal ? error.message : "The hub cannot be reached."),
  );
}
