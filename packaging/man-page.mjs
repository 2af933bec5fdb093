const roff = (text) =>
  text
    .replaceAll("\\", "\\e")
    .replaceAll("-", "\\-")
    .replaceAll("'", "\\(aq")
    .replaceAll("`", "\\(ga")
    .replace(
      /[^\n -~]/gu,
      (character) => `\\[u${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}]`,
    )
    .replace(/^\./gm, "\\&.");

const entry = (term, text) => `.TP\n\\fB${roff(term)}\\fR\n${roff(text)}`;
const entries = (table) => Object.entries(table).map(([term, text]) => entry(term, text));

function section({ path, usage, summary, operands, options, examples }) {
  return [
    `.SS ${roff(`${path.join(" ")} ${usage}`)}`,
    roff(summary),
    ...[...operands, ...options].filter(({ long }) => long !== "--help").map(({ term, text }) => entry(term, text)),
    ...examples.map((example) => `.PP\n$ ${roff(example)}`),
  ];
}

const environment = {
  "TUGD_CONFIG, TUGD_STATE_DIR": "Defaults for --config and --state-dir.",
  "TUGD_HUB, TUGD_HUB_CA, TUGD_TOKEN":
    "The hub, its CA and the token that operator commands use, in place of a saved login.",
  DOCKER_HOST: "The Docker engine.",
  "HTTPS_PROXY, NO_PROXY": "The proxy through which the hub and the vault are reached.",
};

const files = {
  "~/.config/tugd/contexts.yaml": "The hubs that you have logged in to, with their tokens.",
  "/etc/tugd/agent.yaml": "The node's config.",
  "/etc/default/tugd, /etc/default/tugd-hub": "Environment variables for the systemd units.",
  "/var/lib/tugd": "The node's state, releases and stack data.",
  "/var/lib/tugd-hub": "The hub's data.",
};

const exitCodes = {
  0: "Done.",
  1: "Refused or failed.",
  2: "Wrong usage.",
  75: "A temporary failure: try again.",
  78: "A configuration that no retry can fix.",
};

export function manPage([root, ...commands], { version, date }) {
  return [
    `.TH TUGD 1 "${date.toISOString().slice(0, 10)}" "tugd ${version}" "User Commands"`,
    ".ad l\n.nh",
    ".SH NAME\ntugd \\- keep Docker Compose stacks running on Linux hosts",
    ".SH SYNOPSIS\n\\fBtugd\\fR \\fIcommand\\fR [\\fIoptions\\fR]",
    `.SH DESCRIPTION\n${roff(root.summary)}`,
    "Each host pulls what it should run, checks it, starts it, and goes back to the last healthy release if it fails.",
    roff("Every command takes --help."),
    ".SH COMMANDS",
    ...commands.filter(({ children }) => children.length === 0).flatMap(section),
    ".SH ENVIRONMENT",
    ...entries(environment),
    ".SH FILES",
    ...entries(files),
    ".SH EXIT STATUS",
    ...entries(exitCodes),
    ".SH SEE ALSO\n\\fBdocker\\fR(1), and the manual in /usr/share/doc/tugd.\n",
  ].join("\n");
}
