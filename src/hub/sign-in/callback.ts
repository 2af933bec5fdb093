// What the browser gets when the provider sends it back.
import { Failure, isFailure } from "../../core/failure.ts";
import { entry } from "../../dashboard/main.tsx?bundled";
import { signInApi } from "../../protocol/routes/sign-in.ts";
import { spendAsStranger } from "../http/rate-limit.ts";
import { Reply, type Route, route } from "../http/route.ts";
import { begunWith, comeBack, sealRefusal } from "./flow.ts";
import { dashboardUrlOf, findProvider } from "./settings.ts";

const HEADERS = {
  "content-security-policy":
    "default-src 'none'; style-src 'self'; img-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
  "referrer-policy": "no-referrer",
  // A page that opened this window must not be able to watch it.
  "cross-origin-opener-policy": "same-origin",
};

const escaped = (text: string): string => text.replace(/[&<>"']/g, (sign) => `&#${sign.charCodeAt(0)};`);

/** Every address is relative, as the dashboard's are. */
function page(status: number, title: string, content: string): Reply {
  const html = `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>${title} · tugd</title>
<link rel="icon" href="../../assets/icon.svg">
<link rel="stylesheet" href="../../assets/${entry.styles}">
<main><div class="card login">
<h1><span class="brand"><img src="../../assets/icon.svg" alt="" width="26" height="26">${title}</span></h1>
${content}
</div></main>
</html>
`;
  return new Reply(status, { ...HEADERS, "content-type": "text/html; charset=utf-8" }, html);
}

function refusalPage({ message, remedy = "" }: Failure): Reply {
  const content = `<p class="problem">${escaped(message)}</p><p>${escaped(remedy)}</p>`;
  return page(403, "Not signed in", `${content}<p><a href="../../">Go to the dashboard</a></p>`);
}

function codePage(code: string): Reply {
  return page(
    200,
    "One more step",
    `<p>Paste this code into the terminal where you ran <code>tugd login</code>.</p>
<p><code class="paste">${code}</code></p>
<p><strong>Give it to nobody.</strong> If someone sent you the link that led here, close this page: with the code they
could act as you.</p>`,
  );
}

/** Another user of the browser's machine could be listening there, and have sent the link. So it takes a click. */
function handOverPage(location: string): Reply {
  return page(
    200,
    "One more step",
    `<p>Go on only if you have just run <code>tugd login</code> on this machine. If someone sent you the link that led
here, close this page.</p>
<a class="button primary" href="${location}">Sign in to that terminal</a>`,
  );
}

export const callback: Route = route(signInApi.callback, async ({ hub, request }) => {
  // Each may cost the provider a request.
  spendAsStranger(hub, request);
  const answer = new URL(request.url, "http://hub").searchParams;
  const provider = await findProvider(hub, hub.db);
  const begun = provider && (await begunWith(hub, provider, answer.get("state") ?? ""));
  if (!provider || !begun)
    return refusalPage(
      new Failure("UNAUTHENTICATED", "This hub did not begin that sign-in.", { remedy: "Begin again." }),
    );
  const outcome = await comeBack(hub, provider, begun, answer);
  if (begun.client === "cli" && !begun.port) return isFailure(outcome) ? refusalPage(outcome) : codePage(outcome);
  const code = isFailure(outcome) ? await sealRefusal(hub, begun, outcome) : outcome;
  // Only ever the dashboard, or the browser's own machine. A fragment reaches no proxy's log.
  const location =
    begun.client === "cli"
      ? `http://127.0.0.1:${begun.port}/${begun.challenge}?code=${code}`
      : `${dashboardUrlOf(hub, provider)}/#${code}`;
  if (begun.client === "cli" && !isFailure(outcome)) return handOverPage(location);
  return new Reply(303, { ...HEADERS, location });
});
