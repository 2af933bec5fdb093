import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { image, onHost, startHub, tempDir } from "../../lab/index.ts";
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

onHost("a host with no hub and no agent", (host) => {
  test("mails that `tugd apply` has failed", async () => {
    const mail = await startMailServer();
    onTestFinished(mail.close);
    const url = `smtp://tugd:p%40ss@${mail.host}?from=tugd@example.com&to=ops@example.com`;
    const config = join(
      tempDir({ "agent.yaml": `notifications:\n  - url: ${url}\n    on: [stack.failed]\n` }),
      "agent.yaml",
    );
    const web = `{image: ${image}, network_mode: none, restart: always, command: "false"}`;
    const stack = tempDir({ "compose.yaml": `name: shop\nservices: {web: ${web}}` });

    expect((await host().tugd(["apply", stack, "--config", config])).exitCode).toBe(1);

    expect(mail.mails).toMatchObject([{ subject: expect.stringContaining("A deploy of shop failed") }]);
  });
});
