import { expect, test } from "vitest";
import { type InstallFlags, planService, serviceIn, settingsWith } from "../../src/cli/hub/install-plan.ts";

const argsAfter = (given: InstallFlags, earlier = "") =>
  planService(given, serviceIn(`TUGD_HUB_ARGS=${earlier}\n`)).map((service) =>
    settingsWith("", service).replace("TUGD_HUB_ARGS=", "").trim(),
  );

const NAME = "https://hub.example.com";
const ON_443 = `--listen 0.0.0.0:443 --public-url ${NAME}`;
const ON_8770 = `--listen 0.0.0.0:8770 --public-url ${NAME}:8770`;

test("a public name gets ACME, with the hub's own CA to fall back on unless ACME was asked for", () => {
  expect(argsAfter({ publicUrl: NAME })).toEqual([`${ON_443} --acme`, ON_443]);
  expect(argsAfter({ publicUrl: NAME, acme: true })).toEqual([`${ON_443} --acme`]);
  expect(argsAfter({ publicUrl: NAME, acme: false })).toEqual([ON_443]);
});

test.each(["10.0.0.5", "[fd00::5]", "hub", "hub.internal", "hub.home.arpa"])("%s gets the hub's own CA", (host) => {
  expect(argsAfter({ publicUrl: `https://${host}` })).toEqual([expect.not.stringContaining("acme")]);
});

test("running it again changes no certificate, and so strands no node", () => {
  for (const earlier of [ON_8770, `${ON_443} --acme`, `${ON_8770} --tls-cert /c --tls-key /k`]) {
    expect(argsAfter({}, earlier)).toEqual([earlier]);
  }
  expect(argsAfter({ publicUrl: `${NAME}:8770/` }, ON_8770)).toEqual([`${ON_8770}/`]);
});

test("a hub that moves keeps serving the address that its nodes pinned, and never gives that to ACME", () => {
  const moved = `${ON_443} --acme --former-url ${NAME}:8770`;

  expect(argsAfter({ publicUrl: NAME }, ON_8770)).toEqual([moved, `${ON_443} --former-url ${NAME}:8770`]);
  expect(argsAfter({}, moved)).toEqual([moved]);
  expect(() => argsAfter({ publicUrl: `${NAME}:8770` }, moved)).toThrow("cannot have both");
});

test("behind a proxy it listens on loopback", () => {
  expect(argsAfter({ publicUrl: NAME, behindProxy: true })).toEqual([
    `--listen 127.0.0.1:8770 --public-url ${NAME} --behind-proxy`,
  ]);
});

test("the other settings and arguments stay", () => {
  const rest = "# Mine.\nTUGD_DATABASE_URL=postgres://db/hub\n";
  const settings = `${rest}TUGD_HUB_ARGS="--limit events=5 --listen=0.0.0.0:8770 \\\n --backup-cron '0 3 * * *' --public-url ${NAME}:8770"`;

  expect(settingsWith(settings, planService({}, serviceIn(settings))[0])).toBe(
    `${rest}TUGD_HUB_ARGS=${ON_8770} --limit events=5 --backup-cron '0 3 * * *'\n`,
  );
});

test.each([
  [{}, "needs to know its address"],
  [{ publicUrl: "hub.example.com" }, "not a plain URL"],
  [{ publicUrl: "http://hub.example.com" }, "speaks TLS"],
  [{ publicUrl: "https://10.0.0.5", acme: true }, "needs a name"],
  [{ publicUrl: NAME, acmeEmail: "a\nB=c" }, "has a space"],
])("%j is refused", (given, why) => {
  expect(() => argsAfter(given)).toThrow(why);
});
