import { Failure } from "../../../../core/failure.ts";

const MAX_NAMED = 20;

/** What Compose would fetch: a URL, an OCI artifact, or one of the short forms of a Git address. */
export function isRemote(path: string): boolean {
  return /^([a-z][a-z0-9+.-]*:\/\/|[\w.-]+@[\w.-]+:|github\.com\/)/i.test(path);
}

export function listed(items: readonly string[]): string {
  const unique = [...new Set(items)];
  const more = unique.length > MAX_NAMED ? `; and ${unique.length - MAX_NAMED} more` : "";
  return `${unique.slice(0, MAX_NAMED).join("; ")}${more}`;
}

export function outsideBundle(places: readonly string[]): Failure {
  return new Failure("BUNDLE_PATH", `Outside the bundle: ${listed(places)}.`, {
    remedy:
      "Name it by a relative path that stays within the stack's folder, or within the Git work tree around it. If there is none, run `git init` in a folder above that holds it all, or make that folder the stack's, with `compose_files: [SUBFOLDER/compose.yaml]` in a tugd.yaml there.",
  });
}

export function hostFileRefused(place: string): Failure {
  return new Failure("BUNDLE_PATH", `Outside the bundle: ${place}.`, {
    remedy:
      "Move it into the stack's folder or its Git work tree. For a file on the host, start its path with `/` or `~/`, and list it in the node's `allowed_host_paths` or set `allow_privileged: true` in tugd.yaml.",
  });
}
