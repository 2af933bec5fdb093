import { describe } from "vitest";
import { engineContract } from "./engine-contract.ts";
import { Computer } from "./host/computer.ts";
import { World } from "./kernel/world.ts";

describe("the simulated engine keeps the contract", () => {
  engineContract((work) => {
    const world = new World(1);
    const computer = new Computer(world, "host");
    const { engine, compose, clock } = computer.toolsOf(computer.spawn());
    const image = "registry.test/app:1";
    computer.dockerd.tag(`sha256:${"a".repeat(64)}`, image);
    const subject = {
      engine,
      compose,
      image,
      sleep: clock.sleep,
      folder(files: Record<string, string>) {
        const dir = `/${world.random.uuid()}`;
        for (const [name, text] of Object.entries(files)) computer.files.store(`${dir}/${name}`, text);
        return dir;
      },
      stopEngine: async () => computer.dockerd.halt(),
      startEngine: async () => computer.dockerd.boot(),
    };
    return world.scheduler.drive(work(subject));
  });
});
