import { expect, test } from "vitest";
import { onHost, startNetwork, until } from "../../lab/index.ts";
import { newStack, shell } from "./fixture.ts";

const UP = "exec sleep 3600";
const page = (text: string) => `echo ${text} > /tmp/index.html; exec httpd -f -h /tmp`;

onHost("a release is watched for as long as it runs", (host) => {
  /** The process ends, with the code that is written to it, and the engine starts it again. */
  const ending = { init: true, restart: "unless-stopped", tmpfs: ["/tmp"] };
  const waitsForCode = "mkfifo /tmp/end; read code < /tmp/end; echo ending with $code; exit $code";

  test("crashes between two ticks roll it back, and exits with 0 and restarts by hand do not", async () => {
    const stack = newStack(host());
    const end = async (code: number) => {
      const { StartedAt } = (await stack.inspect("app")).State;
      await until(() => stack.exec("app", "test -p /tmp/end && echo ready"));
      await stack.exec("app", `echo ${code} > /tmp/end`).catch(() => undefined);
      await until(async () => (await stack.inspect("app")).State.StartedAt !== StartedAt);
    };
    const first = await stack.applied({ services: { app: shell(UP, ending) } });
    await stack.applied({ services: { app: shell(waitsForCode, ending) } });

    for (const code of [0, 7, 0, 0, 7]) await end(code);
    await host().docker(["restart", stack.container("app")]);
    expect((await stack.tick()).exitCode).toBe(0);
    await end(7);

    const { exitCode, output } = await stack.tick();
    expect([exitCode, output]).toEqual([1, expect.stringMatching(/CRASH_LOOP.*exit code 7/)]);
    expect(await stack.status()).toMatchObject({
      running: { sha: first.sha, health: "healthy" },
      attempt: { state: "failed", code: "CRASH_LOOP" },
    });
  });

  test("a replica that stops serving is found on an internal network, from outside the engine's", async () => {
    const stack = newStack(host());
    const web = shell(page("up"), { network_mode: undefined, deploy: { replicas: 2 } });
    const top = { networks: { default: { internal: true } } };
    await stack.applied({ services: { web }, top, manifest: { verify: [{ service: "web" }] } });

    await host().docker(["exec", stack.container("web", 2), "rm", "/tmp/index.html"]);

    expect((await stack.tick()).exitCode).toBe(1);
    const detail = expect.stringMatching(/^\S+-web-2 answers GET \/ on port 80 with 404\. /);
    expect((await stack.status()).running).toMatchObject({ health: "unhealthy", detail });
  });

  // From here on tugd runs in the engine's network namespace.
  test("a proxy that holds an old address is restarted, and beside the engine no helper is needed", async () => {
    await (await startNetwork()).join(host());
    const stack = newStack(host());
    const project = (address: string) => ({
      services: {
        api: shell(page("up"), { network_mode: undefined, networks: { default: { ipv4_address: address } } }),
        // Like nginx, it looks the name up once.
        proxy: shell("at=$(ping -c 1 api | sed -n 's/^PING.*(\\(.*\\)).*/\\1/p'); exec nc -ll -p 80 -e nc $at 80", {
          network_mode: undefined,
          depends_on: ["api"],
        }),
      },
      top: { networks: { default: { ipam: { config: [{ subnet: "172.29.7.0/24" }] } } } },
      manifest: { verify: [{ service: "proxy", status: 200 }] },
    });
    await stack.applied(project("172.29.7.10"));

    await stack.applied(project("172.29.7.11"));

    expect(await stack.exec("proxy", "wget -qO- http://127.0.0.1/")).toBe("up");
    const since = String(Date.now() / 1000);
    expect((await stack.tick()).exitCode).toBe(0);
    const made = ["events", "--since", since, "--until", String(Date.now() / 1000), "-f", "event=create"];
    expect(await host().docker(made)).toBe("");
  });
});
