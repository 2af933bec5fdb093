// The one dialog of all actions: the fields, the dry run of what they hold, and then how it went.
import type { VNode } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { isFinal, problemOf } from "../data/api.ts";
import { refresh } from "../data/live.ts";
import { Badge } from "../parts/badge.tsx";
import { Dialog } from "../parts/dialog.tsx";
import { LogTail } from "../parts/log.tsx";
import { Prose } from "../parts/text.tsx";
import { type Action, type Field, type Line, type Outcome, type Outlook, opened, type Values } from "./action.ts";
import { Input } from "./input.tsx";
import { Paste } from "./paste.tsx";

const TYPING_MS = 250;
const LINES_SHOWN = 30;
const UNSURE = "It may have been done all the same. Look at the page before you try again.";

function close(): void {
  opened.set(undefined);
  refresh();
}

export function ActionDialog(): VNode | null {
  const action = opened.use();
  useEffect(() => () => opened.set(undefined), []);
  if (!action) return null;
  return (
    <Dialog title={action.title} onClose={close}>
      {action.obstacle ? <Ending problem={action.obstacle} /> : <Steps action={action} />}
    </Dialog>
  );
}

interface Progress extends Partial<Outcome> {
  readonly problem?: string;
  readonly isUnderWay?: boolean;
  readonly stop?: (() => void) | undefined;
}

function Steps({ action }: { action: Action }): VNode {
  const [progress, setProgress] = useState<Progress>();
  // A second click may come before the page is drawn again.
  const running = useRef<AbortController>(null);
  useEffect(() => () => running.current?.abort(), []);
  async function run({ run }: Outlook, values: Values): Promise<void> {
    if (running.current || !run) return;
    running.current = new AbortController();
    const { signal } = running.current;
    const tell = (lines: readonly Line[], stop?: () => void): void => setProgress({ lines, stop, isUnderWay: true });
    tell([]);
    setProgress(
      await run({ values, signal, tell }).catch((error) => ({
        problem: isFinal(error) ? problemOf(error) : `${problemOf(error)} ${UNSURE}`,
      })),
    );
    refresh();
  }
  return progress ? <Ending {...progress} /> : <Asking action={action} onConfirm={run} />;
}

function Asking({ action, onConfirm }: { action: Action; onConfirm(outlook: Outlook, values: Values): void }): VNode {
  const fields = (action.fields ?? []).filter((field) => field !== false);
  const [values, setValues] = useState<Values>(() =>
    Object.fromEntries(fields.map(({ name, initial, choices }) => [name, initial ?? choices?.[0]?.[0]])),
  );
  const [typed, setTyped] = useState("");
  const { outlook, problem, lacking } = useDryRun(action, fields, values);
  const { stakes } = outlook ?? {};
  const isFilled = fields.every(({ name, required }) => !required || values[name]);
  const isReady = outlook?.run && isFilled && (!stakes || typed.trim() === stakes.name);
  return (
    <form
      class="action"
      // What opened the dialog must not confirm it too: a key that is held, or the second half of a double click.
      onKeyDown={(event) => event.repeat && event.key === "Enter" && event.preventDefault()}
      onSubmit={(event) => {
        event.preventDefault();
        if (isReady) onConfirm(outlook, values);
      }}
    >
      {fields.map((field) => (
        <Input
          key={field.name}
          field={field}
          value={values[field.name] ?? ""}
          onInput={(value) => setValues((all) => ({ ...all, [field.name]: value }))}
        />
      ))}
      <section class="outlook" aria-label="Dry run" aria-live="polite">
        <h3>Dry run</h3>
        {problem && <Problem text={problem} />}
        {outlook && <Lines lines={outlook.lines} />}
        {outlook?.warnings?.map((text) => (
          <p key={text} class="strip warn">
            <Prose text={text} />
          </p>
        ))}
        {!outlook && !problem && (
          <p class="quiet">{lacking ? `It needs the ${lacking.label.toLowerCase()}.` : "Asking…"}</p>
        )}
      </section>
      {stakes && (
        <>
          <p class="strip bad">{stakes.text}</p>
          <Input field={{ name: "name", label: `Type ${stakes.name} to go on` }} value={typed} onInput={setTyped} />
        </>
      )}
      <div class="buttons">
        <button type="button" onClick={close}>
          Cancel
        </button>
        <button
          type="submit"
          class={stakes ? "primary danger" : "primary"}
          aria-disabled={!isReady}
          onClick={(event) => event.detail > 1 && event.preventDefault()}
        >
          {action.label}
        </button>
      </div>
    </form>
  );
}

/** Gives only the answer for the values as they are now, so that nothing is confirmed on the word of another. */
function useDryRun(
  action: Action,
  fields: readonly Field[],
  values: Values,
): { outlook?: Outlook; problem?: string; lacking?: Field | undefined } {
  const asked = fields.filter(({ kind }) => kind !== "secret");
  const lacking = asked.find(({ name, required }) => required && !values[name]);
  const key = JSON.stringify(asked.map(({ name }) => values[name]));
  const [answer, setAnswer] = useState<{ key?: string; outlook?: Outlook; problem?: string }>({});
  const isTyped = asked.some(({ kind, choices }) => !kind && !choices);
  // biome-ignore lint/correctness/useExhaustiveDependencies: the key stands for the values
  useEffect(() => {
    if (lacking) return;
    const asking = new AbortController();
    const ask = async (): Promise<void> => {
      const found = await action.rehearse(values, asking.signal).then(
        (outlook) => ({ outlook }),
        (error) => ({ problem: problemOf(error) }),
      );
      if (!asking.signal.aborted) setAnswer({ key, ...found });
    };
    const timer = setTimeout(ask, isTyped ? TYPING_MS : 0);
    return () => {
      clearTimeout(timer);
      asking.abort();
    };
  }, [key]);
  return answer.key === key ? answer : { lacking };
}

function Ending({ lines = [], problem, paste, link, stop, isUnderWay = false }: Progress): VNode {
  const box = useRef<HTMLDivElement>(null);
  // Not on a button: the second half of a double click, or a key that repeats, would press it.
  useLayoutEffect(() => box.current?.focus(), []);
  const once = (act: () => void) => (event: MouseEvent) => event.detail < 2 && act();
  return (
    <div class="action">
      <div ref={box} class="outlook" role="status" aria-label="Outcome" aria-busy={isUnderWay} tabIndex={-1}>
        {problem && <Problem text={problem} />}
        <Lines lines={lines} />
        {isUnderWay && <p class="quiet">{stop ? "Under way. It goes on if you leave." : "Asking…"}</p>}
      </div>
      {paste && <Paste label="The line to paste" text={paste} />}
      <div class="buttons">
        {link && (
          <a class="button" href={link.href} onClick={close}>
            {link.label}
          </a>
        )}
        {stop && (
          <button type="button" onClick={once(stop)}>
            Stop
          </button>
        )}
        <button type="button" onClick={once(close)}>
          Close
        </button>
      </div>
    </div>
  );
}

function Problem({ text }: { text: string }): VNode {
  return (
    <p class="strip bad">
      <Prose text={text} />
    </p>
  );
}

function Lines({ lines }: { lines: readonly Line[] }): VNode {
  // What went wrong must not be among those that are left out.
  const shown = lines
    .toSorted((a, b) => Number(b.state === "failed") - Number(a.state === "failed"))
    .slice(0, LINES_SHOWN);
  return (
    <ul>
      {shown.map(({ subject, state, text, log }) => (
        <li key={`${subject} ${text}`}>
          {subject && <b>{subject}</b>} {state && <Badge state={state} />}
          <div>
            <Prose text={text} />
          </div>
          {log && <LogTail label={`The last lines on ${subject}`} text={log} />}
        </li>
      ))}
      {lines.length > shown.length && <li class="quiet">And {lines.length - shown.length} more.</li>}
    </ul>
  );
}
