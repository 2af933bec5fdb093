import { canonicalJson } from "../../core/canonical-json.ts";
import type { ComposeModel, ComposeResource, ComposeService } from "../../node/stack/prepare/render/compose-model.ts";

const SECTIONS = ["volumes", "networks", "configs", "secrets"] as const;
type Section = (typeof SECTIONS)[number];

/** Collects the top-level entries that services of different models need, for one model that holds them all. */
export class ModelSections {
  readonly #entries = Object.fromEntries(SECTIONS.map((section) => [section, new Map()])) as Record<
    Section,
    Map<string, ComposeResource>
  >;

  /** Adds what the service refers to in `model`. False, with nothing added, if a key already means something else. */
  take(service: ComposeService, model: ComposeModel): boolean {
    const needed = SECTIONS.flatMap((section) =>
      keysUsed(service, section).map((key) => ({
        entries: this.#entries[section],
        key,
        entry: model[section]?.[key] ?? {},
      })),
    );
    const clash = needed.some(
      ({ entries, key, entry }) => canonicalJson(entries.get(key) ?? entry) !== canonicalJson(entry),
    );
    if (!clash) for (const { entries, key, entry } of needed) entries.set(key, entry);
    return !clash;
  }

  /** The key of something that exists in the engine. A new entry is external: Compose never remakes or removes it. */
  keyOf(section: "volumes" | "networks", name: string): string {
    const entries = this.#entries[section];
    const [known] = [...entries].find(([, entry]) => entry.name === name) ?? [];
    if (known) return known;
    let key = name.replace(/[^\w.-]/g, "-");
    while (entries.has(key)) key += "-";
    entries.set(key, { name, external: true });
    return key;
  }

  all(): Pick<ComposeModel, Section> {
    const filled = SECTIONS.filter((section) => this.#entries[section].size > 0);
    return Object.fromEntries(filled.map((section) => [section, Object.fromEntries(this.#entries[section])]));
  }
}

/** The variables that the model's configs and secrets are made from. */
export function sourceVariables({ configs = {}, secrets = {} }: ComposeModel): string[] {
  const names = [...Object.values(configs), ...Object.values(secrets)].map(({ environment }) => environment);
  return [...new Set(names.filter((name) => typeof name === "string"))];
}

function keysUsed(service: ComposeService, section: Section): string[] {
  if (section === "networks") return Object.keys(service.networks ?? {});
  if (section === "volumes")
    return (service.volumes ?? []).flatMap(({ type, source }) => (type === "volume" && source) || []);
  const forBuild = section === "secrets" ? (service.build?.secrets ?? []) : [];
  return [...(service[section] ?? []), ...forBuild].map(({ source }) => source);
}
