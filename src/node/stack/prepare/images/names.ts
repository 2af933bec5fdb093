// The parts of an image's name, spelt as the engine lists them.

const DOCKER_HUB = "docker.io";

export function isDigest(reference: string): boolean {
  return reference.includes("@");
}

export function repositoryOf(reference: string): string {
  return shortened(reference).replace(/(:[^:/@]*)?(@.*)?$/, "");
}

/** The same for every way of writing one tag, or one digest. */
export function fullName(reference: string): string {
  if (isDigest(reference)) return byDigest(reference, reference.replace(/.*@/, ""));
  const short = shortened(reference);
  return short === repositoryOf(reference) ? `${short}:latest` : short;
}

export function byDigest(reference: string, digest: string): string {
  return `${repositoryOf(reference)}@${digest}`;
}

export function registryOf(reference: string): string {
  const [first = "", ...rest] = shortened(reference).split("/");
  return rest.length > 0 && /[.:A-Z]|^localhost$/.test(first) ? first : DOCKER_HUB;
}

export function isOnDockerHub(reference: string): boolean {
  return registryOf(reference) === DOCKER_HUB;
}

/** Those of an image's `repository@digest` names that are in the repository of `reference`, as bare digests. */
export function digestsIn(reference: string, names: readonly string[]): string[] {
  return names.filter((name) => repositoryOf(name) === repositoryOf(reference)).map((name) => name.replace(/.*@/, ""));
}

function shortened(reference: string): string {
  return reference.replace(/^(index\.)?docker\.io\//, "").replace(/^library\/(?=[^/]+$)/, "");
}

const ARCHITECTURES: Readonly<Record<string, string>> = {
  x86_64: "amd64",
  "x86-64": "amd64",
  aarch64: "arm64",
  armhf: "arm",
  armel: "arm",
  i386: "386",
};

/** Whether an image for `present`, such as `linux/arm64`, is what a service's `platform` asks for. */
export function fitsPlatform(wanted: string | undefined, present: string): boolean {
  const [os, architecture] = (wanted ?? "").toLowerCase().split("/");
  return !architecture || present === `${os}/${ARCHITECTURES[architecture] ?? architecture}`;
}
