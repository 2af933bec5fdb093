import { trackedDir } from "./track.mjs";

/** One code cache for the run, so that tugd starts as fast as on a real host though each test has a new home. */
export default function setup() {
  const { dir, remove } = trackedDir();
  process.env.TUGD_LAB_CODE_CACHE = dir;
  return remove;
}
