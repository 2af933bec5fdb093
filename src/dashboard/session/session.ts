import { store } from "../data/store.ts";

const TOKEN_KEY = "tugd.token";
/** A proxy may have several hubs on one origin. */
const SESSION_KEY = `tugd.session ${location.pathname}`;
/** Why the session ended, from the tab that heard it first. */
const ENDING_KEY = `tugd.ending ${location.pathname}`;

const sharedEnding = (): string | undefined => localStorage.getItem(ENDING_KEY) || undefined;
const bearer = (): string | null => sessionStorage.getItem(TOKEN_KEY) ?? localStorage.getItem(SESSION_KEY);

/** `notice` says why a session has ended. */
const state = store<{ isSignedIn: boolean; notice?: string | undefined }>({ isSignedIn: bearer() !== null });

// Another tab has signed in or out.
addEventListener("storage", () => {
  if (state.get().isSignedIn !== (bearer() !== null))
    state.set({ isSignedIn: bearer() !== null, notice: sharedEnding() });
});

/**
 * A token may be good for years, so it lasts only as long as its tab. A person's session ends by itself, so all tabs
 * share it. Neither is a cookie, so no other site can have the browser send it.
 */
export const session = {
  use: state.use,
  /** What proves the caller in a request. */
  headers: (token = bearer()): Record<string, string> => ({ authorization: `Bearer ${token}` }),
  isOfPerson: (): boolean => bearer()?.startsWith("tugd_ses_") ?? false,
  begin(token: string, isShared = false): void {
    sessionStorage.removeItem(TOKEN_KEY);
    localStorage.removeItem(ENDING_KEY);
    if (isShared) localStorage.setItem(SESSION_KEY, token);
    else sessionStorage.setItem(TOKEN_KEY, token);
    state.set({ isSignedIn: true });
  },
  end(notice?: string): void {
    // Each request that was under way is refused, and only the first knows why.
    if (!state.get().isSignedIn) return;
    if (bearer() === null) {
      state.set({ isSignedIn: false, notice: sharedEnding() });
      return;
    }
    if (sessionStorage.getItem(TOKEN_KEY) === null) {
      localStorage.setItem(ENDING_KEY, notice ?? "");
      localStorage.removeItem(SESSION_KEY);
    }
    sessionStorage.removeItem(TOKEN_KEY);
    state.set({ isSignedIn: false, notice });
  },
};
