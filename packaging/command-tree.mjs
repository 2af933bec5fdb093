// Reads the CLI's own command table, so that the man page cannot drift from it.
import { createRequire } from "node:module";

const require = createRequire(import.meta.url);

function examplesOf(command) {
  let help = "";
  command.configureOutput({
    writeOut(text) {
      help += text;
    },
  });
  command.outputHelp();
  const [, examples = ""] = help.split("\nExample:\n");
  return examples
    .split("\n")
    .filter(Boolean)
    .map((line) => line.replace(/^ {2}/, ""));
}

function describe(command, parents) {
  const help = command.createHelp();
  const path = [...parents, command.name()];
  return {
    path,
    usage: command.usage(),
    summary: command.description(),
    examples: examplesOf(command),
    operands: help
      .visibleArguments(command)
      .map((operand) => ({ term: operand.name(), text: help.argumentDescription(operand) })),
    options: help.visibleOptions(command).map((option) => ({
      long: option.long,
      term: option.flags,
      text: help.optionDescription(option),
    })),
    children: help
      .visibleCommands(command)
      .filter((child) => child.name() !== "help")
      .map((child) => describe(child, path)),
  };
}

const flatten = (command) => [command, ...command.children.flatMap(flatten)];

/** Every command of the built CLI, `tugd` itself first, each before its subcommands. */
export async function readCommands() {
  const root = describe(await require("../dist/agent.cjs").buildProgram(() => true), []);
  const [hub] = describe(await require("../dist/hub.cjs").buildProgram(), []).children;
  root.children = root.children.map((child) => (child.path[1] === "hub" ? hub : child));
  return flatten(root);
}
