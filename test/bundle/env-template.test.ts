import { expect, test } from "vitest";
import { parseEnvFile } from "../../src/bundle/env-template.ts";
import { renderEnv } from "../../src/node/stack/prepare/render/env-text.ts";
import { asPeopleSaveIt } from "../platform/saved-forms.ts";
import { failureOf } from "./archives.ts";

const render = (content, given = {}) => renderEnv(parseEnvFile(content, ".env"), new Map(Object.entries(given)));
const SAMPLE = '# note\nA=1\nexport B = two words # why\nC=\'x #y \' # z\nD: "${A}\\""\nE=\n';

test.each(asPeopleSaveIt(SAMPLE))(".env renders the same with %s", (_, content) => {
  expect(render(content)).toBe('A=1\nB=two words\nC=\'x #y \'\nD="${A}\\""\nE=\n');
});

test("a given value replaces the template's, also one that spans lines", () => {
  expect(render('A="l1\nB=not a line"\nC=${A}', { A: "$x" })).toBe('A="\\$x"\nC=${A}\n');
});

test("only names with no value are dropped", () => {
  expect(render("COMPOSE_FILE=x\nexport DOCKER_HOST=y\nHOME\nDOCKER_TAG=1")).toBe(
    "COMPOSE_FILE=x\nDOCKER_HOST=y\nDOCKER_TAG=1\n",
  );
});

test.each([
  ['A=1\nB="hunter2', /line 2: the quote/],
  ['A="a\nb"\nmy hunter2', /line 3: this is not/],
  ['A="hunter2" COMPOSE_FILE=x', /line 1: text follows/],
])("%j is refused by its line, without its value", async (text, message) => {
  const failure = await failureOf(() => render(text));
  expect(failure).toMatchObject({ code: "COMPOSE_INVALID", message: expect.stringMatching(message) });
  expect(failure.detail).not.toContain("hunter2");
});
