import { expect, onTestFinished, test } from "vitest";
import { startHub } from "../../lab/index.ts";
import { startMailServer, startReceiver } from "../../platform/notify/receivers.ts";

test("an admin adds, tests, lists and removes channels, and no output has their URLs", async () => {
  const [hub, receiver, mail] = await Promise.all([startHub(), startReceiver(), startMailServer()]);
  onTestFinished(() => Promise.all([receiver.close(), mail.close()]));
  const outputs: string[] = [];
  async function notify(args: string[], options = {}) {
    const { exitCode, stdout, stderr } = await hub.tugd(["notify", ...args], options);
    outputs.push(stdout, stderr);
    return { exitCode, stdout: stdout.trim(), stderr };
  }
  receiver.answer = { status: 404 };

  expect((await notify(["add", "pager", `${receiver.url}/hunter2`, "--env", "default"])).stdout).toMatch(/^whsec_\S+$/);
  const input = `smtp://hunter2:p%40ss@${mail.host}?from=tugd@example.com&to=ops@example.com\n`;
  expect(await notify(["add", "mail", "-", "--on", "default,stack.applied"], { input })).toMatchObject({ exitCode: 0 });
  expect(await notify(["add", "typo", receiver.url, "--on", "stack.faild"])).toMatchObject({
    exitCode: 2,
    stderr: expect.stringContaining("Did you mean stack.failed?"),
  });

  expect(await notify(["test", "mail"])).toMatchObject({ exitCode: 0 });
  expect(mail.mails).toMatchObject([{ subject: "[tugd] A test from tugd" }]);
  expect(await notify(["test", "pager"])).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("404") });
  expect((await notify(["list"])).stdout).toMatch(/mail +all .* ok .*\npager +webhook +default .* failing .*404/);

  await notify(["remove", "pager"]);
  expect(JSON.parse((await notify(["list", "--json"])).stdout).channels).toMatchObject([{ name: "mail" }]);
  expect([...outputs, hub.log()].join()).not.toContain("hunter2");
});
