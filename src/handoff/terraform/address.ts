/** The resource types that can change hands, each with its map in the tfvars. */
export const DOCKER_TYPES = {
  docker_container: "containers",
  docker_volume: "volumes",
  docker_network: "networks",
} as const;

export const KUBERNETES_TYPES = {
  kubernetes_deployment_v1: "deployments",
  kubernetes_service_v1: "services",
  kubernetes_cron_job_v1: "cron_jobs",
  kubernetes_horizontal_pod_autoscaler_v2: "horizontal_pod_autoscalers",
} as const;

export interface Address {
  readonly type: string;
  /** The block in the configuration: the address without any instance key, of a module or of the resource. */
  readonly resource: string;
  /** The `for_each` key, else the resource's name with its `count` index. */
  readonly label: string;
}

const NAME = String.raw`[\p{L}_][\p{L}\p{N}_-]*`;
const KEY = String.raw`\[(?:0|[1-9]\d*|"(?:[^"\\\p{Cc}]|\\.)*")\]`;
const ADDRESS = new RegExp(String.raw`^(?:module\.${NAME}(?:${KEY})?\.)*(${NAME})\.(${NAME})(${KEY})?$`, "u");

/** `undefined` unless the text is the address of one instance of a managed resource. */
export function parseAddress(text: string): Address | undefined {
  const [, type, name, key = ""] = ADDRESS.exec(text) ?? [];
  if (!type) return undefined;
  return {
    type,
    resource: text.replace(new RegExp(KEY, "gu"), ""),
    label: key.startsWith('["') ? unquote(key.slice(1, -1)) : `${name}${key}`,
  };
}

export function typeOf(address: string): string {
  return parseAddress(address)?.type ?? "";
}

export function resourceOf(address: string): string {
  return parseAddress(address)?.resource ?? address;
}

export function isDocker(address: string): boolean {
  return Object.hasOwn(DOCKER_TYPES, typeOf(address));
}

export function isKubernetes(address: string): boolean {
  return Object.hasOwn(KUBERNETES_TYPES, typeOf(address));
}

function unquote(quoted: string): string {
  try {
    return (JSON.parse(quoted) as string).replace(/([$%])\1\{/g, "$1{");
  } catch {
    // HCL has escapes that JSON lacks; the key as written still names the instance.
    return quoted.slice(1, -1);
  }
}
