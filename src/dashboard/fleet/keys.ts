const MOVES: Record<string, [rows: number, columns: number]> = {
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
};

/** `/` goes to the search field, and the arrow keys move about the grid. */
export function onKey(event: KeyboardEvent): void {
  const { key, target, altKey, ctrlKey, metaKey } = event;
  if (altKey || ctrlKey || metaKey || !(target instanceof Element) || target.matches("input, select")) return;
  const from = target.closest<HTMLTableCellElement>(".grid td, .grid th");
  const move = MOVES[key];
  const to = key === "/" ? document.querySelector<HTMLElement>("[type=search]") : from && move && neighbour(from, move);
  if (!to) return;
  event.preventDefault();
  to.focus();
}

/** The nearest link in that direction; empty cells are passed over. */
function neighbour(from: HTMLTableCellElement, [down, right]: [number, number]): HTMLElement | undefined {
  const rows = from.closest("table")?.rows;
  const rowIndex = from.closest("tr")?.rowIndex ?? 0;
  for (let steps = 1; ; steps++) {
    const cell = rows?.[rowIndex + steps * down]?.cells[from.cellIndex + steps * right];
    const link = cell?.querySelector("a");
    if (!cell || link) return link ?? undefined;
  }
}
