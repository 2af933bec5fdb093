// What tugd tells of itself: its version, and its commands for a shell to complete.
import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { Argument, type Command } from "commander";
import { VERSION } from "../core/version.ts";
import { type CommandModule, type JsonFlag, print, runnable } from "./command.ts";
import { commandGroups } from "./commands.ts";
import { createProgram } from "./run.ts";

export const version: CommandModule = {
  define(command) {
    runnable(command, "tugd version").action((flags: JsonFlag) =>
      print(flags, { version: VERSION, node: process.versions.node }, VERSION),
    );
  },
};

export const completion: CommandModule = {
  define(command) {
    runnable(
      command,
      "tugd completion bash > ~/.local/share/bash-completion/completions/tugd",
      "source <(tugd completion zsh)   # in ~/.zshrc, after compinit",
      "tugd completion fish > ~/.config/fish/completions/tugd.fish",
    )
      .addArgument(new Argument("<shell>", "the shell").choices(Object.keys(SCRIPTS)))
      .action(async (shell: keyof typeof SCRIPTS, flags: JsonFlag) => {
        const script = SCRIPTS[shell](entriesOf(await wholeProgram(), []));
        print(flags, { shell, script }, script);
      });
  },
};

async function wholeProgram(): Promise<Command> {
  const program = createProgram();
  for (const [name, { summary, load }] of Object.values(commandGroups).flatMap(Object.entries)) {
    (await load()).define(program.command(name).description(summary));
  }
  // The install kit brings no hub.
  const hubFile = join(__dirname, "hub.cjs");
  const hub: Command | undefined = existsSync(hubFile)
    ? await createRequire(hubFile)(hubFile).buildProgram()
    : undefined;
  for (const command of hub?.commands ?? []) program.addCommand(command);
  return program;
}

interface Entry {
  readonly path: readonly string[];
  readonly subcommands: readonly { readonly name: string; readonly text: string }[];
  readonly options: readonly { readonly long: string; readonly takesValue: boolean; readonly text: string }[];
}

function entriesOf(command: Command, parents: readonly string[]): Entry[] {
  const help = command.createHelp();
  const path = [...parents, command.name()];
  const children = help.visibleCommands(command).filter((child) => child.name() !== "help");
  const options = help
    .visibleOptions(command)
    .flatMap(({ long, required, description }) => (long ? [{ long, takesValue: required, text: description }] : []));
  const subcommands = children.map((child) => ({ name: child.name(), text: child.description() }));
  return [{ path, subcommands, options }, ...children.flatMap((child) => entriesOf(child, path))];
}

// Each script finds the command that has been typed so far, then offers its options, its subcommands or files.
const SCRIPTS = { bash, zsh, fish };

function lookUp(entries: readonly Entry[]): string {
  const arms = entries.map(({ path, subcommands, options }) => {
    const [names, flags] = [subcommands.map(({ name }) => name), options.map(({ long }) => long)];
    return `    "${path.join(" ")}") subcommands="${names.join(" ")}" flags="${flags.join(" ")}" ;;`;
  });
  return `_tugd_look_up() {
  case "$1" in
${arms.join("\n")}
    *) return 1 ;;
  esac
}`;
}

function bash(entries: readonly Entry[]): string {
  return `# bash completion for tugd
${lookUp(entries)}

_tugd() {
  local typed=tugd subcommands flags word current="\${COMP_WORDS[COMP_CWORD]}"
  _tugd_look_up tugd
  for word in "\${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    _tugd_look_up "$typed $word" && typed="$typed $word"
  done
  [[ $current == -* ]] && subcommands=$flags
  COMPREPLY=($(compgen -W "$subcommands" -- "$current"))
}
complete -o default -F _tugd tugd`;
}

/** It works both as a file in `$fpath` and when it is sourced. */
function zsh(entries: readonly Entry[]): string {
  return `#compdef tugd
${lookUp(entries)}

_tugd() {
  local typed=tugd subcommands flags word
  _tugd_look_up tugd
  for word in "\${(@)words[2,CURRENT-1]}"; do
    _tugd_look_up "$typed $word" && typed="$typed $word"
  done
  [[ $PREFIX == -* ]] && subcommands=$flags
  if [[ -n $subcommands ]]; then compadd -- \${=subcommands}; else _files; fi
}
if [[ $funcstack[1] == _tugd ]]; then
  _tugd "$@"
else
  # Completion is off until a .zshrc turns it on.
  (( $+functions[compdef] )) || { autoload -Uz compinit && compinit -i; }
  compdef _tugd tugd
fi`;
}

function fish(entries: readonly Entry[]): string {
  const quoted = (text: string): string => `'${text.replace(/[\\']/g, "\\$&")}'`;
  const lines = entries.flatMap(({ path, subcommands, options }) => {
    const within = path.slice(1).map((word) => `__fish_seen_subcommand_from ${word}`);
    const names = subcommands.map(({ name }) => name).join(" ");
    const deeper = names ? [`not __fish_seen_subcommand_from ${names}`] : [];
    const complete = `complete -c tugd -n ${quoted([...within, ...deeper].join("; and "))}`;
    return [
      ...subcommands.map(({ name, text }) => `${complete} -f -a ${name} -d ${quoted(text)}`),
      ...options.map(
        ({ long, takesValue, text }) => `${complete} -l ${long.slice(2)}${takesValue ? " -r" : ""} -d ${quoted(text)}`,
      ),
    ];
  });
  return lines.join("\n");
}
