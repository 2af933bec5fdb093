// A shell in a container. This file brings xterm.js, so it is fetched only when a terminal is opened.
import { FitAddon } from "@xterm/addon-fit";
import { Terminal as Xterm } from "@xterm/xterm";
import type { VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { problemOf } from "../data/api.ts";
import { Prose } from "../parts/text.tsx";
import { openTask, type Place } from "./task.ts";
import { passStylesOn } from "./xterm-styles.ts";

const SHELL = ["sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"];
const INPUT_FRAME_BYTES = 2 ** 16;
/** A phone's keyboard has none of these. */
const KEYS = { Esc: "\x1b", Tab: "\t", "Ctrl-C": "\x03", "Ctrl-D": "\x04", Up: "\x1b[A", Down: "\x1b[B" };

export interface TerminalProps extends Place {
  stack: string;
  service: string;
  /** A program and its arguments. Without it, a shell. */
  command: readonly string[];
  onEnd(): void;
}

export function Terminal({ env, node, stack, service, command, onEnd }: TerminalProps): VNode {
  const screen = useRef<HTMLDivElement>(null);
  const xterm = useRef<Xterm>(null);
  const [status, setStatus] = useState(`Asking ${node}…`);
  // biome-ignore lint/correctness/useExhaustiveDependencies: a session keeps what it was opened with
  useLayoutEffect(() => {
    const parent = screen.current as HTMLDivElement;
    const fontFamily = getComputedStyle(parent).getPropertyValue("--mono");
    const theme = { background: "#0e1116", foreground: "#e6e9ef" };
    const terminal = new Xterm({
      fontFamily,
      fontSize: 13,
      theme,
      scrollback: 5000,
      minimumContrastRatio: 4.5,
    });
    const fit = new FitAddon();
    terminal.loadAddon(fit);
    const removeStyles = passStylesOn();
    terminal.open(parent);
    fit.fit();
    xterm.current = terminal;
    // Tab belongs to the shell, so the keyboard needs another way out.
    terminal.attachCustomKeyEventHandler(({ key, shiftKey }) => !(key === "Tab" && shiftKey));

    const leaving = new AbortController();
    const size = () => ({ columns: terminal.cols, rows: terminal.rows });
    let isBegun = false;
    const stream = openTask<{ exit_code: number }>(
      { env, node },
      {
        task: {
          kind: "exec",
          stack,
          service,
          command: command.length > 0 ? [...command] : SHELL,
          terminal: size(),
          paced: true,
        },
      },
      {
        signal: leaving.signal,
        onOutput(output) {
          if (output.type === "note") setStatus(output.text);
          if (output.type !== "ready") return;
          isBegun = true;
          stream.send({ type: "resize", ...size() });
          setStatus(`In ${service} on ${node}. Shift+Tab leaves the terminal.`);
          terminal.focus();
        },
        onBytes: (bytes) => terminal.write(bytes, () => stream.send({ type: "drawn", bytes: bytes.length })),
      },
    );
    const type = (bytes: Uint8Array<ArrayBuffer>): void => {
      for (let at = 0; isBegun && at < bytes.length; at += INPUT_FRAME_BYTES)
        stream.send(bytes.subarray(at, at + INPUT_FRAME_BYTES));
    };
    terminal.onData((text) => type(new TextEncoder().encode(text)));
    terminal.onBinary((text) => type(Uint8Array.from(text, (char) => char.charCodeAt(0))));
    terminal.onResize(() => isBegun && stream.send({ type: "resize", ...size() }));
    const resizes = new ResizeObserver(() => fit.fit());
    resizes.observe(parent);
    void stream.result
      .then(({ exit_code }) => `It ended with the exit code ${exit_code}.`, problemOf)
      .then((ending) => {
        if (leaving.signal.aborted) return;
        setStatus(ending);
        onEnd();
      });
    return () => {
      leaving.abort();
      resizes.disconnect();
      terminal.dispose();
      removeStyles();
    };
  }, []);
  const press = (sequence: string): void => {
    xterm.current?.input(sequence);
    xterm.current?.focus();
  };
  return (
    <>
      <p class="note quiet" role="status" aria-label="Terminal">
        <Prose text={status} />
      </p>
      <div class="card screen">
        <div ref={screen} />
      </div>
      <div class="filters keys">
        {Object.entries(KEYS).map(([name, sequence]) => (
          <button key={name} type="button" onClick={() => press(sequence)}>
            {name}
          </button>
        ))}
        <label class="tick">
          {/* Only on request: xterm.js then drops what a phone's keyboard types. */}
          <input
            type="checkbox"
            onInput={({ currentTarget }) =>
              Object.assign(xterm.current?.options ?? {}, { screenReaderMode: currentTarget.checked })
            }
          />
          For a screen reader
        </label>
      </div>
    </>
  );
}
