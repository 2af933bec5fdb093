import { useLayoutEffect, useState } from "preact/hooks";

/** A value that lives outside the page. A component that calls `use` is drawn again when it changes. */
export interface Store<T> {
  get(): T;
  set(value: T): void;
  use(): T;
}

export function store<T>(first: T): Store<T> {
  let current = first;
  const listeners = new Set<() => void>();
  return {
    get: () => current,
    set(value) {
      if (value === current) return;
      current = value;
      for (const listener of listeners) listener();
    },
    use() {
      const [, setShown] = useState(current);
      // biome-ignore lint/correctness/useExhaustiveDependencies: they belong to the store, not to a render
      useLayoutEffect(() => {
        const listener = (): void => setShown(current);
        listeners.add(listener);
        listener();
        return () => void listeners.delete(listener);
      }, []);
      return current;
    },
  };
}
