import type { VNode } from "preact";
import { useId } from "preact/hooks";
import type { Field } from "./action.ts";

export function Input({ field, value, onInput }: { field: Field; value: string; onInput(value: string): void }): VNode {
  const { label, kind, choices, hint } = field;
  const id = useId();
  if (kind === "tick") {
    return (
      <label class="tick">
        <input
          type="checkbox"
          checked={value !== ""}
          onInput={(event) => onInput(event.currentTarget.checked ? "on" : "")}
        />
        {label}
      </label>
    );
  }
  const shared = {
    id,
    value,
    "aria-describedby": hint && `${id}-hint`,
    onInput: (event: { currentTarget: { value: string } }) => onInput(event.currentTarget.value),
  };
  const typed = {
    ...shared,
    autocomplete: "off",
    autocapitalize: "none",
    autocorrect: "off",
    spellcheck: false,
  } as const;
  return (
    <div class="field">
      <label for={id}>{label}</label>
      {choices ? (
        <select {...shared}>
          {choices.map(([choice, words]) => (
            <option key={choice} value={choice}>
              {words}
            </option>
          ))}
        </select>
      ) : // An <input> would drop the line ends of a key or a certificate without a word.
      kind === "secret" || value.includes("\n") ? (
        <textarea {...typed} class={kind} rows={2} />
      ) : (
        <input {...typed} />
      )}
      {hint && (
        <small id={`${id}-hint`} class="quiet">
          {hint}
        </small>
      )}
    </div>
  );
}
