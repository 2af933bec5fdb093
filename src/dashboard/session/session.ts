import { store } from "../data/store.ts";

const TOKEN_KEY = "tugd.token";

/** `notice` says why a session has ended. */
const state = store<{ isSignedIn: boolean; notice?: string | undefined }>({
  isSignedIn: sessionStorage.getItem(TOKEN_KEY) !== null,
});

/** The token lasts as long as its tab. It is no cookie, so no other site can have the browser send it. */
export const session = {
  use: state.use,
  /** What proves the caller in a request. */
  headers: (token = sessionStorage.getItem(TOKEN_KEY)): Record<string, string> => ({
    authorization: `Bearer ${token}`,
  }),
  begin(token: string): void {
    sessionStorage.setItem(TOKEN_KEY, token);
    state.set({ isSignedIn: true });
  },
  end(notice?: string): void {
    sessionStorage.removeItem(TOKEN_KEY);
    state.set({ isSignedIn: false, notice });
  },
};
