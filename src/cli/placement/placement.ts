import type { Command } from "commander";
import * as apply from "./apply.ts";
import * as assign from "./assign.ts";
import * as move from "./move.ts";
import * as recover from "./recover.ts";
import * as show from "./show.ts";
import * as status from "./status.ts";

export function define(command: Command): void {
  command.addHelpText("after", "\nExample:\n  tugd placement move db --to web-2 --env prod");
  show.define(command.command("show").description("Print an environment's plan"));
  apply.define(command.command("apply").description("Save a plan, once every node has been inspected"));
  status.define(command.command("status").description("Show routes, violations and work under way"));
  move.define(command.command("move").description("Move a placed stack to another node"));
  recover.define(command.command("recover").description("Free reservations that their nodes no longer use"));
  assign.define(command.command("assign").description("Bind numbered instances to nodes, offline"));
}
