import { expect, test } from "vitest";
import { oneOf, until } from "../../lab/index.ts";
import {
  caddy,
  failures,
  fromContainer,
  fromNamespace,
  leftBySwaps,
  nginx,
  routedByTraefik,
  traefik,
  traefik2,
  traefikImage,
  underLoad,
  webApp,
} from "../../lab/web/web.ts";
import { newStack } from "../release/fixture.ts";
import { dualStack, HOST_V6, onScene, site } from "./fixture.ts";

/** For each path. The benchmark takes 100, on a machine that does nothing else. */
const rate = 6;

for (const engine of oneOf(["20.10", "26", "28"], "28")) {
  onScene("a swap under load", engine, (scene) => {
    test("fails no request on any path, keeps each client's address, and leaves what Compose would have", async () => {
      const { host, outside } = scene();
      const stack = newStack(host);
      // The second deploy changes nginx, and the route that Traefik has for web.
      const routed = (proxy: string) => ({
        ...routedByTraefik,
        labels: { ...routedByTraefik.labels, "traefik.http.routers.web.priority": proxy },
        environment: { VIRTUAL_HOST: "shop" },
      });
      // Beside the older engines Traefik is old or does not tell its version, and is changed too. It listens before it has its routes.
      const isUsual = engine === "28";
      const project = (version: string, proxy = "1") =>
        site(
          {
            web: webApp(version, {
              container_name: "web",
              ports: ["8080:80", "127.0.0.1:8090:80", "8080:80/udp"],
              ...routed(proxy),
            }),
            nginx: nginx("web", { ports: ["8081:80"], depends_on: ["web"], environment: { V: proxy } }),
            caddy: caddy("web:80", { ports: ["8082:80"] }),
            traefik: (engine === "26" ? traefik2 : traefik)(host, {
              ports: ["8083:80"],
              ...(isUsual ? traefikImage() : { environment: { V: proxy } }),
            }),
          },
          { drain_s: 30, settle_s: isUsual || proxy === "1" ? 0 : 5 },
          dualStack,
        );
      await stack.applied(project("1"));
      const at = (port: number) => ({ url: `http://${host.address}:${port}/`, rate });
      const [{ NetworkSettings }] = JSON.parse(await host.docker(["inspect", "web"]));
      const { GlobalIPv6Address } = NetworkSettings.Networks[`${stack.name}_default`];
      const load = await underLoad(
        fromNamespace(outside.spawn, {
          outside: at(8080),
          "outside, kept alive": { ...at(8080), kind: "kept-alive" },
          "outside, IPv6": { url: `http://[${HOST_V6}]:8080/`, rate },
          "outside, UDP": { ...at(8080), kind: "datagrams" },
          nginx: at(8081),
          caddy: at(8082),
          traefik: at(8083),
        }),
        fromNamespace(host.spawn, {
          loopback: { url: "http://127.0.0.1:8080/", rate },
          "loopback, IPv6": { url: "http://[::1]:8080/", rate },
          "private port": { url: "http://127.0.0.1:8090/", rate },
          "host's own address": at(8080),
        }),
        fromContainer(host, `${stack.name}_default`, {
          "by name": { url: "http://web/", rate },
          "by a remembered IPv6 address": { url: `http://[${GlobalIPv6Address}]/`, rate },
          "neighbour, by published port": at(8080),
        }),
      );
      const lasting = await underLoad(
        fromNamespace(outside.spawn, { idle: { ...at(8080), kind: "idle" }, flow: { ...at(8080), kind: "flow" } }),
      );
      const rules = async () => (await host.exec(["iptables", "-S", "-t", "nat"])).stdout.split("\n").sort();
      const [before, address] = [await rules(), (await stack.ids()).web];

      const first = await stack.apply(project("2"));
      const second = await stack.apply(project("3", "2"));

      const seen = await load.stop();
      expect([first.exitCode, second.exitCode]).toEqual([0, 0]);
      expect(failures(seen)).toEqual({});
      for (const [path, { versions }] of Object.entries(seen)) expect(versions, path).toEqual(["1", "2", "3"]);
      expect(seen.outside.clients).toEqual([`::ffff:${outside.address}`]);
      // Only since Engine 27 is IPv6 forwarded, and not taken by `docker-proxy`.
      if (isUsual) expect(seen["outside, IPv6"].clients).toEqual(["fd77::2"]);
      expect(stack.read("stack.log")).not.toContain("still in use");
      // A flow that a spare has served must not stay on its way to there.
      await lasting.sinceLast();
      await until(async () => (await lasting.sinceLast()).flow.sent > 0);
      await lasting.stop();
      expect((await stack.ids()).web).not.toBe(address);
      expect(await leftBySwaps(host)).toEqual([]);
      expect(await rules()).toEqual(before);
    });
  });
}
