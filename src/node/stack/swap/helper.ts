// The life of a stack's helper container. It takes as long to start as a release takes to prepare, so both go on at once.
import type { Traffic } from "../../../platform/engine/traffic/traffic.ts";
import { readModel } from "../prepare/stage/model-file.ts";
import type { Stack } from "../stack.ts";
import { appliedRelease } from "../state/journal.ts";
import { isRoutedByLabels } from "./routing.ts";

export const helperOf = ({ node, name }: Stack): Promise<Traffic> => node.engine.traffic(`tugd-helper-${name}`);

/** The helper, if the release that runs plainly has clients. Nothing is started yet. */
export async function likelyHelper(stack: Stack): Promise<Traffic | undefined> {
  const applied = appliedRelease(stack.journal);
  const model = applied && (await readModel(stack, applied.release).catch(() => undefined));
  const isPublic = Object.values(model?.services ?? {}).some(
    ({ ports = [], labels = {} }) => ports.length > 0 || isRoutedByLabels({ labels }),
  );
  return isPublic ? helperOf(stack) : undefined;
}

/** While there are rules, the helper stays to watch them. One that cannot be removed now ends by itself. */
export function dismiss({ journal }: Stack, helper: Traffic): Promise<void> {
  return (Object.keys(journal.swaps).length === 0 ? helper.close() : helper.leave()).catch(() => undefined);
}
