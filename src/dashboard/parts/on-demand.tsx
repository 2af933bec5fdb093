import type { FunctionComponent } from "preact";
import { useEffect, useState } from "preact/hooks";
import { Empty } from "./page.tsx";

/** A component whose code is fetched when it is first shown: `onDemand(async () => (await import("./x.tsx")).X)`. */
export function onDemand<Props extends object>(
  load: () => Promise<FunctionComponent<Props>>,
): FunctionComponent<Props> {
  return (props) => {
    const [{ Loaded, hasFailed }, set] = useState<{ Loaded?: FunctionComponent<Props>; hasFailed?: true }>({});
    useEffect(() => {
      load().then(
        (component) => set({ Loaded: component }),
        () => set({ hasFailed: true }),
      );
    }, []);
    if (Loaded) return <Loaded {...props} />;
    return (
      <Empty>
        {hasFailed ? "This part did not load. The hub may have been upgraded; reload the page." : "Loading…"}
      </Empty>
    );
  };
}
