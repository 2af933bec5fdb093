import type { RequestListener } from "node:http";
import { describe, expect, onTestFinished, test } from "vitest";
import { checkedUrl, exchange, type JsonRequest, retryAfterMs } from "../../src/platform/http/http.ts";
import { undiciHttp } from "../../src/platform/http/undici.ts";
import { certificate, listen, startProxy } from "./servers.ts";

const server = { name: "vault", unreachable: "VAULT_UNAVAILABLE" } as const;
const hello: RequestListener = (_, response) => response.end("hello");

async function serving(...args: Parameters<typeof listen>) {
  const started = await listen(...args);
  onTestFinished(started.stop);
  return started;
}

async function proxying() {
  const proxy = await startProxy();
  onTestFinished(proxy.stop);
  return proxy;
}

function call(url: string, request: Partial<JsonRequest> = {}, env = {}) {
  const http = undiciHttp(env);
  return exchange(http, { server, method: "GET", url, timeoutMs: 60_000, ...request }).finally(http.close);
}

describe("an exchange", () => {
  test("streams a body out and back", async () => {
    const { url } = await serving((request, response) => request.pipe(response));
    async function* body() {
      for (const part of ['{"a":', "1}"]) yield Buffer.from(part);
    }
    expect((await call(url, { method: "PUT", body: body() })).json).toEqual({ a: 1 });
  });

  test("does not follow a redirect", async () => {
    const { url } = await serving((_, response) => response.writeHead(307, { location: "/other" }).end());
    expect(await call(url)).toMatchObject({ status: 307, headers: { location: "/other" } });
  });

  test("fails with the caller's code when nothing listens, without showing the URL's query", async () => {
    const { url, stop } = await listen(hello);
    stop();
    const failure = await call(`${url}/x?signature=hush`).catch((error) => error);
    expect(failure.code).toBe("VAULT_UNAVAILABLE");
    expect(failure.unreachable).toBe(true);
    expect(failure.detail).toContain(url);
    expect(failure.detail).not.toContain("hush");
  });

  test.each<[string, RequestListener, Partial<JsonRequest>]>([
    ["never comes", () => {}, { timeoutMs: 100 }],
    ["never ends", (_, response) => response.write("a"), { timeoutMs: 100 }],
    ["never begins a long reply", () => {}, { answerMs: 100, timeoutMs: 3_600_000 }],
    ["stands still", (_, response) => response.write("a"), { stallMs: 100 }],
    ["breaks off", (_, response) => response.write("a", () => response.destroy()), {}],
    ["is too large", (_, response) => response.end("x".repeat(2000)), { maxBytes: 1000 }],
  ])("gives up on a reply that %s", async (_, handler, limits) => {
    const { url } = await serving(handler);
    await expect(call(url, limits)).rejects.toMatchObject({ code: "VAULT_UNAVAILABLE" });
  });

  test("ends at its signal", async () => {
    const controller = new AbortController();
    const { url } = await serving(() => controller.abort());
    await expect(call(url, { signal: controller.signal })).rejects.toMatchObject({ name: "AbortError" });
  });
});

describe("transport", () => {
  test("plain HTTP to another host is refused unless insecure_http is set", () => {
    for (const url of ["http://hub.invalid", "http://127.0.0.1.hub.invalid", "http://localhost@hub.invalid"]) {
      expect(() => checkedUrl(url, server)).toThrow(/Plain HTTP/);
      expect(checkedUrl(url, { ...server, insecureHttp: true })).toBeInstanceOf(URL);
    }
    for (const url of ["http://localhost:1", "http://127.1.2.3", "http://[::1]:1", "https://hub.invalid"]) {
      expect(checkedUrl(url, server)).toBeInstanceOf(URL);
    }
  });

  test("a private CA is trusted for its own server only", async () => {
    const [own, other] = await Promise.all([certificate(), certificate()]);
    const { url } = await serving(hello, own);
    expect((await call(url, { server: { ...server, ca: own.cert } })).text).toBe("hello");
    for (const ca of [undefined, other.cert]) {
      const failure = await call(url, { server: { ...server, ca } }).catch((error) => error);
      expect(failure.detail).toContain("ca_file");
    }
  });

  test.each([{ from: "2110" }, { until: "2021" }])(
    "the clock is named when a certificate is out of its time (%o)",
    async (dates) => {
      const tls = await certificate(dates);
      const { url } = await serving(hello, tls);
      await expect(call(url, { server: { ...server, ca: tls.cert } })).rejects.toMatchObject({ code: "CLOCK_WRONG" });
    },
  );

  test("HTTPS_PROXY is used with its password and the server's CA, unless NO_PROXY names the host", async () => {
    const tls = await certificate();
    const [{ url, port }, proxy] = await Promise.all([serving(hello, tls), proxying()]);
    const request = { server: { ...server, ca: tls.cert } };
    const HTTPS_PROXY = proxy.url.replace("//", "//me:pw@");
    expect((await call(url, request, { HTTPS_PROXY, NO_PROXY: "127.0.0.1" })).text).toBe("hello");
    expect(proxy.asked).toEqual([]);
    expect((await call(url, request, { HTTPS_PROXY })).text).toBe("hello");
    expect(proxy.asked).toEqual([{ target: `127.0.0.1:${port}`, authorization: `Basic ${btoa("me:pw")}` }]);
  });

  test.each(["http://me:50%off@127.0.0.1:1", "ftp://me:50off@127.0.0.1:1", "socks5h://me:50off@127.0.0.1:1"])(
    "the unusable proxy %s is named as configuration, without its password",
    async (proxy) => {
      const { url } = await serving(hello, await certificate());
      for (const [request, env] of [
        [{}, { HTTPS_PROXY: proxy }],
        [{ server: { ...server, proxy } }, {}],
      ]) {
        const failure = await call(url, request, env).catch((error) => error);
        expect(failure).toMatchObject({ code: "CONFIG_INVALID", detail: expect.not.stringMatching(/50%?off/) });
      }
    },
  );

  test("plain HTTP on loopback goes through a configured proxy, and never through the environment's", async () => {
    const [{ url }, proxy] = await Promise.all([serving(hello), proxying()]);
    expect((await call(url, {}, { HTTP_PROXY: proxy.url })).text).toBe("hello");
    const configured = { server: { ...server, proxy: proxy.url } };
    expect((await call(url, configured, { NO_PROXY: "*" })).text).toBe("from the proxy");
  });
});

test("Retry-After is read as seconds, or as a date by the server's clock, up to an hour", () => {
  const date = "Wed, 01 Jan 2031 00:00:00 GMT";
  expect(retryAfterMs({ "retry-after": "30" }, 0)).toBe(30_000);
  expect(retryAfterMs({ "retry-after": "Wed, 01 Jan 2031 00:02:00 GMT", date }, 5)).toBe(120_000);
  expect(retryAfterMs({ "retry-after": "999999999" }, 0)).toBe(3_600_000);
  expect(retryAfterMs({ "retry-after": "soon" }, 0)).toBeUndefined();
  expect(retryAfterMs({}, 0)).toBeUndefined();
});
