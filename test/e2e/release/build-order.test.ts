import { expect, test } from "vitest";
import { image, onEachEngine } from "../../lab/index.ts";
import { changed, newStack, service } from "./fixture.ts";

onEachEngine(
  "an image that starts from another service's",
  (host) => {
    test("is built after it and with it, and from the one that the release has", async () => {
      const stack = newStack(host());
      const shared = { image: "app-local", build: "app", pull_policy: "never" };
      const project = (app: string, cron: string, web = {}) => ({
        services: {
          cleanup: service({ image: "cleanup-local", build: { context: "cron", args: { BASE: "app-local" } } }),
          web: service({ ...shared, ...web }),
          worker: service(shared),
        },
        files: {
          "app/Dockerfile": `FROM ${image}\nCOPY app /\n`,
          "app/app": app,
          "cron/Dockerfile": "ARG BASE\nFROM $BASE\nCOPY cron /\n",
          "cron/cron": cron,
        },
      });
      const inCleanup = () => stack.exec("cleanup", "cat /app /cron");
      await stack.applied(project("1", "a"));
      expect(await inCleanup()).toBe("1a");

      await stack.applied(project("2", "a"));
      expect(await inCleanup()).toBe("2a");

      // The failed release leaves the name `app-local` on its own image.
      await stack.refused("START_FAILED", project("3", "a", { entrypoint: ["/missing"], init: false }));
      const before = await stack.ids();
      await stack.applied(project("2", "b"));
      expect([await inCleanup(), changed(before, await stack.ids())]).toEqual(["2b", ["cleanup"]]);
    });
  },
  { engines: ["28"] },
);
