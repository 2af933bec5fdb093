import { afterAll } from "vitest";
import { undoAll } from "./track.mjs";

// Runs after the file's own hooks, so that nothing is left by the time the run ends.
afterAll(undoAll);
