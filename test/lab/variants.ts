/** For slow tests that hardly depend on which of two programs runs: `npm test` takes the usual one, the soak the rest. */
export function oneOf<Variant>(all: Variant[], usual: Variant): Variant[] {
  return process.env.TUGD_SOAK_VARIANTS ? all.filter((variant) => variant !== usual) : [usual];
}
