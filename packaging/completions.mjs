// Each script finds the command that has been typed so far, then offers its options, its subcommands or files.
const nameOf = ({ path }) => path.join(" ");
const subcommandsOf = ({ children }) => children.map(({ path }) => path.at(-1));
const flagsOf = ({ options }) => options.map(({ long }) => long).filter(Boolean);

const caseArms = (commands) =>
  commands
    .map(
      (command) =>
        `    "${nameOf(command)}") subcommands="${subcommandsOf(command).join(" ")}" flags="${flagsOf(command).join(" ")}" ;;`,
    )
    .join("\n");

const lookUp = (commands) => `_tugd_look_up() {
  case "$1" in
${caseArms(commands)}
    *) return 1 ;;
  esac
}`;

export const bashCompletion = (commands) => `# bash completion for tugd
${lookUp(commands)}

_tugd() {
  local typed=tugd subcommands flags word current="\${COMP_WORDS[COMP_CWORD]}"
  _tugd_look_up tugd
  for word in "\${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    _tugd_look_up "$typed $word" && typed="$typed $word"
  done
  [[ $current == -* ]] && subcommands=$flags
  mapfile -t COMPREPLY < <(compgen -W "$subcommands" -- "$current")
}
complete -o default -F _tugd tugd
`;

export const zshCompletion = (commands) => `#compdef tugd
${lookUp(commands)}

local typed=tugd subcommands flags word
_tugd_look_up tugd
for word in "\${(@)words[2,CURRENT-1]}"; do
  _tugd_look_up "$typed $word" && typed="$typed $word"
done
[[ $PREFIX == -* ]] && subcommands=$flags
if [[ -n $subcommands ]]; then compadd -- \${=subcommands}; else _files; fi
`;

const fishText = (text) => `'${text.replace(/[\\']/g, "\\$&")}'`;

function fishLines(command) {
  const within = command.path.slice(1).map((word) => `__fish_seen_subcommand_from ${word}`);
  const deeper =
    command.children.length > 0 ? [`not __fish_seen_subcommand_from ${subcommandsOf(command).join(" ")}`] : [];
  const complete = `complete -c tugd -n ${fishText([...within, ...deeper].join("; and "))}`;
  return [
    ...command.children.map(({ path, summary }) => `${complete} -f -a ${path.at(-1)} -d ${fishText(summary)}`),
    ...command.options
      .filter(({ long }) => long)
      .map(
        ({ long, takesValue, text }) =>
          `${complete} -l ${long.slice(2)}${takesValue ? " -r" : ""} -d ${fishText(text)}`,
      ),
  ];
}

export const fishCompletion = (commands) => `${commands.flatMap(fishLines).join("\n")}\n`;
