// How a page opens a stream. This file imports no code, so that the dashboard can use it in the browser.

/**
 * A browser can set no header on a WebSocket, and an address ends up in logs. So it asks for this subprotocol, and its
 * first message holds what the headers would have.
 */
export const BROWSER_PROTOCOL = "tugd.browser";

export interface BrowserHello {
  readonly authorization?: string | undefined;
}
