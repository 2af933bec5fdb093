import type { Command } from "commander";
import * as apply from "./apply.ts";
import * as assign from "./assign.ts";
import * as move from "./move.ts";
import { defineRecover, defineShow, defineStatus } from "./plan.ts";

export function define(command: Command): void {
  command.addHelpText("after", "\nExample:\n  tugd placement move db --to web-2 --env prod");
  defineShow(command.command("show").description("Print an environment's plan"));
  apply.define(command.command("apply").description("Save a plan, once every node has been inspected"));
  defineStatus(command.command("status").description("Show routes, violations and work under way"));
  move.define(command.command("move").description("Move a placed stack to another node"));
  defineRecover(command.command("recover").description("Free reservations that their nodes no longer use"));
  assign.define(command.command("assign").description("Bind numbered instances to nodes, offline"));
}
