import type { VNode } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";

/** A log that has ended. It opens at its last lines, where the cause is. */
export function LogTail({ text, label }: { text: string; label: string }): VNode {
  const box = useRef<HTMLPreElement>(null);
  // biome-ignore lint/correctness/useExhaustiveDependencies: another text has another end
  useLayoutEffect(() => box.current?.scrollTo(0, box.current.scrollHeight), [text]);
  return (
    // biome-ignore lint/a11y: a box that scrolls must be reachable by keyboard, and so needs a name
    <pre ref={box} tabIndex={0} role="group" aria-label={label}>
      {text}
    </pre>
  );
}
