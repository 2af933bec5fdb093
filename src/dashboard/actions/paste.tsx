import type { VNode } from "preact";
import { useRef, useState } from "preact/hooks";

/** A command to take elsewhere. Over plain HTTP a page has no clipboard, and the text is selected instead. */
export function Paste({ label, text }: { label: string; text: string }): VNode {
  const box = useRef<HTMLPreElement>(null);
  const [word, setWord] = useState("Copy");
  async function copy(): Promise<void> {
    try {
      await navigator.clipboard.writeText(text);
      setWord("Copied");
    } catch {
      getSelection()?.selectAllChildren(box.current as HTMLPreElement);
      setWord("Selected");
    }
  }
  return (
    <div class="to-paste">
      {/* biome-ignore lint/a11y: a box that scrolls must be reachable by keyboard, and so needs a name */}
      <pre ref={box} tabIndex={0} role="group" aria-label={label}>
        {text}
      </pre>
      <button type="button" aria-label={`${word}: ${label}`} onClick={copy}>
        {word}
      </button>
    </div>
  );
}
