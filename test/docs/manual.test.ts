import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import type { Command } from "commander";
import { describe, expect, test } from "vitest";
import { buildProgram as agentProgram } from "../../src/cli/agent-entry.ts";
import { buildProgram as hubProgram } from "../../src/cli/hub-entry.ts";
import { EVENT_KINDS } from "../../src/protocol/events.ts";
import { projectDir } from "../lab/index.ts";

const FENCED = /^ *```.*\n([\s\S]*?)^ *```/gm;
/** Flags of the demo, the install kit and npm, which the manual names with no command before them. */
const FOREIGN_FLAGS = [
  "--keep",
  "--daemon",
  "--timer",
  "--no-units",
  "--loglevel",
  "--arch",
  "--node-version",
  "--mirror",
  "--restic",
  "--out",
];
/** What a node signs starts like a command. */
const STATEMENT = /^tugd (holds|lease|recovery)$/;

const read = (page: string) => readFileSync(join(projectDir, page), "utf8");
const prose = (page: string) => read(page).replace(FENCED, "");
const captured = (text: string, pattern: RegExp) => [...text.matchAll(pattern)].map((match) => match[1]);
const spans = (page: string) => captured(prose(page), /`([^`]+)`/g).map((span) => span.replace(/\s+/g, " "));
const blockLines = (page: string) =>
  captured(read(page), FENCED).flatMap((block) => block.replace(/\\\n/g, "").split("\n"));
const flagsIn = (line: string) => captured(line, /(?:^|[\s[])(--?[a-z][a-z-]*)/g);

const docs = readdirSync(join(projectDir, "docs")).flatMap((name) => (name.endsWith(".md") ? [`docs/${name}`] : []));
const [agent, hub] = await Promise.all([agentProgram(() => true), hubProgram()]);

const flagsOf = (command: Command) => ["--help", ...command.options.flatMap(({ short, long }) => [short, long])];
const flagsBeneath = (command: Command) => [...flagsOf(command), ...command.commands.flatMap(flagsBeneath)];

function anchorsOf(page: string) {
  const headings = captured(prose(page), /^#+ (.+)$/gm);
  return headings.map((heading) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );
}

/** What is wrong with the words after `tugd`. Capitals and `…` stand for anything. */
function faultsOf(line: string) {
  const words = line.split(/\s+/);
  let command = words[0] === "hub" ? hub : agent;
  for (const word of words) {
    if (command.commands.length === 0 || !/^[a-z][a-z-]*$/.test(word)) break;
    const next = command.commands.find((candidate) => [candidate.name(), ...candidate.aliases()].includes(word));
    if (!next) return [`tugd ${line}: no command ${word}`];
    command = next;
  }
  const unknown = flagsIn(line).filter((flag) => !flagsBeneath(command).includes(flag));
  return unknown.map((flag) => `tugd ${line}: no flag ${flag}`);
}

test("the README's table lists every page", () => {
  expect(captured(read("README.md"), /^\| \[[^\]]+\]\(([^)]+)\)/gm).sort()).toEqual(docs.sort());
});

test("the list of events has every kind, at its level", () => {
  const rows = [...read("docs/monitoring.md").matchAll(/^\| (error|warn|info) \| ([^|]+) \|/gm)];
  const listed = rows.flatMap(([, level, kinds]) => captured(kinds, /`([^`]+)`/g).map((kind) => [kind, level]));
  expect(listed.sort()).toEqual(Object.entries(EVENT_KINDS).sort());
});

describe.each(["README.md", ...docs])("%s", (page) => {
  test("links only to files and headings that exist", () => {
    const broken = captured(prose(page), /\]\((?!https?:)([^)]+)\)/g).filter((link) => {
      const [file, anchor] = link.split("#");
      const target = file ? join(dirname(page), file) : page;
      return !existsSync(join(projectDir, target)) || (anchor && !anchorsOf(target).includes(anchor));
    });
    expect(broken).toEqual([]);
  });

  test("shows only commands and flags that tugd has", () => {
    const lines = [
      ...spans(page).filter((span) => !STATEMENT.test(span)),
      ...blockLines(page).map((line) => line.replace(/(^|\s)#.*/, "")),
    ];
    const commands = lines.flatMap((line) => captured(line, /(?:^\s*|[|&(:$] ?|sudo )tugd ([^|&;<>)]+)/g));
    expect(commands.flatMap((line) => faultsOf(line.trim()))).toEqual([]);

    const known = [...flagsBeneath(agent), ...flagsBeneath(hub), ...FOREIGN_FLAGS];
    const bare = spans(page).flatMap((span) => (span.startsWith("--") ? flagsIn(span) : []));
    expect(bare.filter((flag) => !known.includes(flag))).toEqual([]);
  });
});
