// How a test carries out an action: by keyboard alone.
import type { Locator, Page } from "playwright-core";

export const dialogOf = (page: Page) => page.getByRole("dialog");
export const dryRunOf = (page: Page) => page.getByRole("region", { name: "Dry run" });
export const outcomeOf = (page: Page) => page.getByRole("status", { name: "Outcome" });
export const sectionOf = (page: Page, name: string) => page.getByRole("region", { name, exact: true });
export const buttonOf = (within: Page | Locator, name: string) =>
  within.getByRole("button", { name, exact: true }).first();

export const press = (within: Page | Locator, name: string) => buttonOf(within, name).press("Enter");

export const openTab = (page: Page, name: string) =>
  page.getByRole("navigation", { name: "The stack's pages" }).getByRole("link", { name }).press("Enter");

/** Opens an action's dialog, from behind "More" if that is where its button is. */
export async function begin(page: Page, name: string, { isBehindMore = false } = {}) {
  const more = buttonOf(page, "More");
  if (isBehindMore && (await more.getAttribute("aria-expanded")) === "false") await more.press("Enter");
  await press(page, name);
  await dialogOf(page).waitFor();
}

export const confirmButton = (page: Page) => dialogOf(page).locator('[type="submit"][aria-disabled="false"]');

export async function closeDialog(page: Page) {
  await page.keyboard.press("Escape");
  await dialogOf(page).waitFor({ state: "detached" });
}

/** Waits for the dry run to say `foreseen`, confirms, and gives what the outcome says once it has ended. */
export async function confirm(page: Page, foreseen: string | RegExp) {
  await dryRunOf(page).getByText(foreseen).first().waitFor();
  await confirmButton(page).press("Enter");
  return outcomeOf(page).and(page.locator('[aria-busy="false"]')).innerText();
}

/** The same, and closes the dialog. */
export async function carryOut(page: Page, foreseen: string | RegExp) {
  const outcome = await confirm(page, foreseen);
  await closeDialog(page);
  return outcome;
}
