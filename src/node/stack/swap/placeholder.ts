// While a service has no container, its name would not resolve and Traefik would drop its route. The placeholder has the
// names and labels meanwhile. Without Compose's hash among them, Compose does not see it.
import { hashJson } from "../../../core/canonical-json.ts";
import { isFailure } from "../../../core/failure.ts";
import {
  type Container,
  type ContainerDetails,
  PROJECT_LABEL,
  SERVICE_LABEL,
} from "../../../platform/engine/engine.ts";
import type { Attachment, Placeholder } from "../../../platform/engine/traffic/traffic.ts";
import type { ComposeService } from "../prepare/render/compose-model.ts";
import type { Stack } from "../stack.ts";
import type { Place } from "../state/swaps.ts";
import { neighboursOn, networksOf, PLACEHOLDER_LABEL, placeOf, SPARE_LABEL } from "./places.ts";
import { isRoutedByLabels, placeholderLabels } from "./routing.ts";
import { LEADS_HOME_LABEL, leadingTraefikHome } from "./traefik.ts";

/** Somebody may look the service up, or follow its labels. */
export function isKnown(
  member: Pick<Container, "project" | "service" | "labels">,
  neighbours: readonly Container[],
): boolean {
  const isOther = ({ project, service, labels }: Container): boolean =>
    labels[SPARE_LABEL] !== member.service && !(project === member.project && service === member.service);
  return isRoutedByLabels(member) || neighbours.some(isOther);
}

export function placeholderFor(
  member: ContainerDetails,
  places: readonly Place[],
  { successor, neighbours }: { successor: ComposeService | undefined; neighbours: readonly ContainerDetails[] },
): Placeholder {
  const { project, service, exposed = [] } = member;
  const routed = { ...member, ...places[0], labels: placeholderLabels(member.labels, successor) };
  const own = Object.entries(leadingTraefikHome(routed, neighbours));
  const labels = {
    ...Object.fromEntries(own.filter(([name]) => !name.startsWith("com.docker.compose."))),
    [PROJECT_LABEL]: project,
    [SERVICE_LABEL]: service,
    "com.docker.compose.oneoff": "True",
    [PLACEHOLDER_LABEL]: service,
  };
  const networks = networksOf(places).map((network) => {
    const names = places.flatMap(({ name, attachments }) => {
      const aliases = attachments.find((one) => one.network === network)?.aliases ?? [];
      // The engine's default network has no names.
      return aliases.length > 0 ? [name, ...aliases] : [];
    });
    return { network, aliases: [...new Set(names)] };
  });
  return { name: `${project}-${service}-placeholder`, labels, networks, exposed };
}

/** It changes nothing while it is on no network. There is no telling what an unknown proxy makes of its labels then. */
const mayStandBy = ({ labels }: Pick<Container, "labels">): boolean =>
  !isRoutedByLabels({ labels }) || LEADS_HOME_LABEL in labels;

/** Starts the placeholder for `members` on no network. That is most of what it costs. */
export async function readyPlaceholder(
  stack: Stack,
  members: readonly ContainerDetails[],
  successor: ComposeService | undefined,
): Promise<void> {
  const [member] = members;
  const neighbours = await neighboursOn(stack, networksOf(members));
  if (!member || !isKnown(member, neighbours)) return;
  const placeholder = placeholderFor(member, members.map(placeOf), { successor, neighbours });
  if (mayStandBy(placeholder)) await startPlaceholder(stack, { ...placeholder, networks: [] });
}

/** Brings it onto all of its networks, of which an `earlier` one is on some already. Gives its addresses. */
export async function putInPlace(
  stack: Stack,
  placeholder: Placeholder,
  earlier: ContainerDetails | undefined,
): Promise<readonly Attachment[]> {
  const { engine } = stack.node;
  const running = earlier?.id ?? (await findReady(stack, placeholder));
  const lacking = placeholder.networks.filter(({ network }) => !networksOf([earlier ?? {}]).includes(network));
  if (running && lacking.length > 0) await ifAble(stack, engine.connectPlaceholder(running, lacking));
  const id = running ?? (await startPlaceholder(stack, placeholder));
  return (id === undefined ? undefined : await engine.inspect(id))?.attachments ?? [];
}

/**
 * Takes placeholders off their networks, and gives those that are yet to be removed. That can go on while a spare stops,
 * whereas Engine 20.10 can deadlock when two containers leave a network at once.
 */
export async function withdraw({ node }: Stack, placeholders: readonly Container[]): Promise<Container[]> {
  const withdrawn: Container[] = [];
  for (const placeholder of placeholders) {
    const { id } = placeholder;
    const leave = async (): Promise<boolean> => {
      await node.engine.disconnectPlaceholder(id, networksOf([(await node.engine.inspect(id)) ?? {}]));
      return true;
    };
    if (mayStandBy(placeholder) && (await leave().catch(() => false))) withdrawn.push(placeholder);
    else await node.engine.removeContainer(id);
  }
  return withdrawn;
}

/** One of that name that will not do is removed. */
async function findReady({ node, name }: Stack, wanted: Placeholder): Promise<string | undefined> {
  const found = (await node.engine.containers(name)).find(
    (one) => one.name === wanted.name && PLACEHOLDER_LABEL in one.labels,
  );
  if (found?.state === "running" && hashJson(found.labels) === hashJson(wanted.labels)) return found.id;
  if (found) await node.engine.removeContainer(found.id);
  return undefined;
}

export function startPlaceholder(stack: Stack, placeholder: Placeholder): Promise<string | undefined> {
  return ifAble(stack, stack.node.engine.startPlaceholder(placeholder));
}

/** A deploy can do without one. An engine that is away fails the next question too. */
function ifAble<T>({ log }: Stack, starting: Promise<T>): Promise<T | undefined> {
  return starting.catch((error: unknown) => {
    if (!isFailure(error, "ENGINE_UNAVAILABLE")) throw error;
    log.debug(`A placeholder did not start: ${error.message}`);
    return undefined;
  });
}
