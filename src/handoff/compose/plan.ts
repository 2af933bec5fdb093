import { Failure } from "../../core/failure.ts";
import type { ComposeModel } from "../../node/stack/prepare/render/compose-model.ts";
import type { ServiceImages } from "../../node/stack/prepare/stage/services.ts";
import type { Stack } from "../../node/stack/stack.ts";
import type { Inventory } from "../terraform/inventory.ts";
import { type Found, findContainers, unchangedServices } from "./find.ts";
import { cautions, type Evidence, forecast, type ServiceForecast } from "./forecast.ts";
import { modelOfContainers, sourceVariables } from "./found-model.ts";
import { hostPathsOf } from "./host-paths.ts";
import { readProjectFiles } from "./project-files.ts";

const MAX_SECRET_FILE_BYTES = 16 * 1024;

/** All that an adoption would record. It holds secret values: show only `services` and `notes`. */
export interface AdoptionPlan extends Evidence {
  readonly inventory: Inventory | undefined;
  readonly images: ServiceImages;
  /** What the model's configs and secrets take from the environment. */
  readonly variables: Readonly<Record<string, string>>;
  readonly secrets: Readonly<Record<string, string>>;
  readonly services: readonly ServiceForecast[];
  readonly notes: readonly string[];
}

/** Looks at the project and changes nothing. */
export async function planAdoption(stack: Stack, inventory: Inventory | undefined): Promise<AdoptionPlan> {
  const { node, paths } = stack;
  const containers = await findContainers(stack, inventory);
  await node.compose.version();
  const files = await readProjectFiles(stack, containers);
  const found = await modelOfContainers(stack, containers, files);
  const { model } = found;
  const { images, retagged } = await imagesOf(stack, containers);
  const hostPaths = hostPathsOf(containers, model, paths.root);
  const hashesProfiles = await profilesMatter(stack, model, containers);
  const evidence = { ...found, containers, hostPaths, retagged, hashesProfiles };

  const dotenv: Record<string, string> = Object.assign({}, ...files.map(({ variables }) => variables));
  const needed = sourceVariables(model);
  const shown = containers.flatMap(({ name, image, mounts }) => [
    name,
    image,
    ...mounts.flatMap((mount) => [mount.source, mount.target]),
  ]);
  const secrets = likelySecrets(model, { ...dotenv, ...(await secretFiles(stack, containers)) }, shown);
  const variables = Object.fromEntries(Object.entries(dotenv).filter(([name]) => needed.includes(name)));
  const unknown = needed.filter((name) => !(name in variables));
  const unproven = (["configs", "secrets"] as const).flatMap((section) =>
    Object.entries(model[section] ?? {}).flatMap(([key, source]) =>
      "file" in source || source.external ? [] : `${section}.${key}`,
    ),
  );
  const notes = [
    ...cautions(evidence),
    ...unproven.map(
      (key) => `${key} is taken from the files as they are now. Compose keeps no record of what the containers got.`,
    ),
    ...unknown.map(
      (name) => `${name} has no plain value in .env, so a rollback lacks the config or secret made from it.`,
    ),
  ];
  return { ...evidence, inventory, images, variables, secrets, services: forecast(evidence), notes };
}

async function imagesOf(
  { node }: Stack,
  containers: readonly Found[],
): Promise<{ images: ServiceImages; retagged: string[] }> {
  const described = await Promise.all(
    containers.map(async ({ id, service, name, image: reference, imageId }) => {
      const [image, tagged] = await Promise.all([node.engine.image(imageId), node.engine.image(reference)]);
      if (image) return { service, image: { ...image, reference }, moved: tagged?.id !== imageId };
      // On the containerd store a second build gives the same content a new id, and drops the old one.
      const variants = tagged ? await node.engine.imageVariants(tagged.id) : [];
      if (tagged && variants.some((variant) => variant.containers.includes(id)))
        return { service, image: { ...tagged, reference }, moved: false };
      throw new Failure("HANDOFF_REFUSED", `The image of ${name} was removed, so what runs could never be restored.`, {
        remedy: "Recreate that container from an image that is here, then adopt.",
      });
    }),
  );
  return {
    images: Object.fromEntries(described.map(({ service, image }) => [service, image])),
    retagged: described.filter(({ moved }) => moved).map(({ service }) => service),
  };
}

async function profilesMatter(stack: Stack, model: ComposeModel, containers: readonly Found[]): Promise<boolean> {
  const [name, service] = Object.entries(model.services).find(([, { profiles }]) => profiles?.length) ?? [];
  if (!name) return false;
  const without = { ...model, services: { ...model.services, [name]: { ...service, profiles: undefined } } };
  return !(await unchangedServices(stack, without, containers)).includes(name);
}

async function secretFiles({ node }: Stack, containers: readonly Found[]): Promise<Record<string, string>> {
  const mounts = containers.flatMap((container) => container.mounts);
  const texts: Record<string, string> = {};
  for (const { source, target } of mounts.filter(
    (mount) => mount.type === "bind" && mount.target.startsWith("/run/secrets/"),
  )) {
    // Root may read them all; another user gets what it can.
    const info = await node.disk.stat(source).catch(() => undefined);
    if (info?.kind !== "file" || info.size > MAX_SECRET_FILE_BYTES) continue;
    texts[target] = (await node.disk.read(source).catch(() => undefined))?.toString() ?? "";
  }
  return texts;
}

const SECRET_NAME = /PASS|PWD|SECRET|TOKEN|KEY|CREDENTIAL|AUTH|SALT|PEPPER|DSN|PRIVATE/i;
const URL_PASSWORD = /:\/\/[^/:@\s]*:([^@\s]+)@/;
/** Masking every `true` and `prod` would make logs useless, so a short value counts only by its name. */
const MIN_LENGTH = 8;
const SETTING = /^(true|false|yes|no|on|off|\d)?$/i;

/**
 * The values to mask in logs and reports, by a name of their own. Nothing says which of a hand-started project's
 * values are secret, so each is taken for one unless it is short or is a name that tugd has to show anyway.
 */
export function likelySecrets(
  model: ComposeModel,
  further: Readonly<Record<string, string>>,
  shown: readonly string[],
): Record<string, string> {
  const variables = Object.entries(model.services).flatMap(([service, { environment = {} }]) =>
    Object.entries(environment).map(([name, value]) => ({ key: `${service}.${name}`, name, value: value ?? "" })),
  );
  const others = Object.entries(further).map(([name, value]) => ({ key: name, name, value }));
  const entries = [...variables, ...others].flatMap(({ key, name, value }) => {
    const isShown = shown.some((text) => text.includes(value));
    const secret = SECRET_NAME.test(name) ? !SETTING.test(value) : value.length >= MIN_LENGTH && !isShown;
    const password = URL_PASSWORD.exec(value)?.[1];
    return [...(secret ? [[key, value]] : []), ...(password ? [[`${key}.password`, password]] : [])];
  });
  return Object.fromEntries(entries);
}
