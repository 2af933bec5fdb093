let typical = true;

/** This run's bytecode is not to be kept for the command: it lacks what most runs need, or has much that they do not. */
export function markUntypicalRun(): void {
  typical = false;
}

export function wasTypicalRun(): boolean {
  return typical;
}
