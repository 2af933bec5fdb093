// The actions that change what a stack runs.
import { formatAge } from "../../core/duration.ts";
import { createQueue } from "../../core/queue.ts";
import { shortDigest, shortSha, someOf } from "../../core/text.ts";
import type { ImageView } from "../../protocol/routes/images.ts";
import type { ListedSnapshot, SnapshotList } from "../../protocol/snapshots.ts";
import { snapshotsToUndo } from "../../protocol/undo-snapshots.ts";
import { call, get, Refusal } from "../data/api.ts";
import { openTask } from "../streams/task.ts";
import type { Action, Outlook } from "./action.ts";
import { changeOutlook, nameOf, nodesIn, paramsOf, STACK, type Subject, unpublished, whereField } from "./subject.ts";

const LISTS_AT_ONCE = 10;

/** Without `to`, it undoes the last publish or change of a var. */
export function rollBack(subject: Subject, to?: string): Action {
  const params = paramsOf(subject);
  return {
    label: "Roll back",
    title: `Roll back ${nameOf(subject)}${to ? ` to ${shortSha(to)}` : ""}`,
    route: `POST ${STACK}/rollback`,
    obstacle: unpublished(subject),
    fields: [whereField(subject)],
    rehearse: (values) =>
      changeOutlook(
        subject,
        (conditions) =>
          call("POST", `${STACK}/rollback`, { params, body: { nodes: nodesIn(values), to, ...conditions } }),
        "Will keep its data, and run",
      ),
  };
}

type Snapshot = ListedSnapshot & { readonly node_id: string };

async function restoreOutlook(subject: Subject, chosen: readonly Snapshot[], whole_stack: boolean): Promise<Outlook> {
  const snapshots = chosen.map(({ node_id, id, sha, release_id }) => ({ node_id, id, sha, release_id }));
  const outlook = await changeOutlook(subject, (conditions) =>
    call("POST", `${STACK}/restore-snapshots`, {
      params: paramsOf(subject),
      body: { snapshots, whole_stack, ...conditions },
    }),
  );
  const data = chosen.map(({ node_id, id, age_ms, left_out }) => ({
    subject: node_id,
    text: `Gets the data of the snapshot ${id}, which is ${formatAge(age_ms)} old.${left_out.length > 0 ? ` That leaves out ${left_out.join(", ")}.` : ""}`,
  }));
  const age = formatAge(Math.max(...chosen.map(({ age_ms }) => age_ms)));
  const text = `${subject.stack} goes back by ${age}, code and data. What it has written since is kept only as a snapshot.`;
  return { ...outlook, lines: [...outlook.lines, ...data], stakes: { text, name: subject.stack } };
}

export function rollBackWithData(subject: Subject): Action {
  const { env, stack } = subject;
  return {
    label: "Roll back with data",
    title: `Roll back ${nameOf(subject)}, with its data`,
    route: `POST ${STACK}/restore-snapshots`,
    obstacle: unpublished(subject),
    fields: [whereField(subject)],
    async rehearse({ node: only }, signal) {
      const { nodes: all } = await get(`${STACK}/nodes`, { params: { env, stack }, signal });
      const nodes = all.filter(({ node_id, state }) =>
        only ? node_id === only : state !== "down" && state !== "released",
      );
      const queue = createQueue(() => LISTS_AT_ONCE);
      const list = async (node: string) => {
        const { result } = openTask<SnapshotList>(
          { env, node },
          { task: { kind: "snapshot-list", stack } },
          { signal },
        );
        return { ...(await result), node_id: node };
      };
      const listings = await Promise.all(nodes.map(({ node_id }) => queue(() => list(node_id))));
      const { chosen, lacking } = snapshotsToUndo(listings, undefined, Boolean(only));
      if (chosen.length > 0 && lacking.length === 0) return restoreOutlook(subject, chosen, !only);
      const where = lacking.length > 0 ? ` on ${someOf(lacking.map(({ node_id }) => node_id))}` : "";
      const remedy = chosen.length > 0 ? "Choose a node that has one." : "The Data tab can restore any other.";
      return { lines: [], warnings: [`${stack} has no snapshot from before its last release${where}. ${remedy}`] };
    },
  };
}

export function restoreSnapshot(subject: Subject, snapshot: Snapshot): Action {
  return {
    label: "Restore",
    title: `Restore the snapshot ${snapshot.id} on ${snapshot.node_id}`,
    route: `POST ${STACK}/restore-snapshots`,
    obstacle: unpublished(subject),
    rehearse: () => restoreOutlook(subject, [snapshot], false),
  };
}

export function takeDown(subject: Subject): Action {
  const { stack } = subject;
  return {
    label: "Take down",
    title: `Take down ${nameOf(subject)}`,
    route: `POST ${STACK}/down`,
    obstacle: unpublished(subject),
    fields: [
      whereField(subject, subject.node),
      !subject.production && { name: "purge", label: "Also delete its volumes and data", kind: "tick" },
    ],
    async rehearse(values) {
      const body = { nodes: nodesIn(values), purge_volumes: Boolean(values.purge) };
      const rehearse = (despite_users: boolean): Promise<Outlook> =>
        changeOutlook(subject, (conditions) =>
          call("POST", `${STACK}/down`, { params: paramsOf(subject), body: { ...body, despite_users, ...conditions } }),
        );
      const stakes = body.purge_volumes ? [`This deletes the volumes and data of ${stack}, for good.`] : [];
      const outlook = await rehearse(false).catch((error: unknown) => {
        if (!(error instanceof Refusal && error.code === "STACK_NEEDED")) throw error;
        stakes.push(error.detail);
        return rehearse(true);
      });
      return { ...outlook, stakes: stakes.length > 0 ? { text: stakes.join(" "), name: stack } : undefined };
    },
  };
}

export function bringUp(subject: Subject): Action {
  const params = paramsOf(subject);
  return {
    label: "Bring up",
    title: `Bring up ${nameOf(subject)}`,
    route: `POST ${STACK}/up`,
    fields: [whereField(subject)],
    rehearse: (values) =>
      changeOutlook(subject, (conditions) =>
        call("POST", `${STACK}/up`, { params, body: { nodes: nodesIn(values), ...conditions } }),
      ),
  };
}

/** Or ends the freeze, if there is one. */
export function freeze(subject: Subject): Action {
  const [verb, label, text] = subject.frozen
    ? (["unfreeze", "Unfreeze", "It takes publishes, and changes to its vars and secrets, again."] as const)
    : ([
        "freeze",
        "Freeze",
        "It takes only a rollback, down and up, and no publish or change to its vars and secrets.",
      ] as const);
  const send = (dry_run: boolean) =>
    call("POST", `${STACK}/${verb}`, { params: paramsOf(subject), body: { dry_run, if_version: subject.version } });
  return {
    label,
    title: `${label} ${nameOf(subject)}`,
    route: `POST ${STACK}/${verb}`,
    obstacle: unpublished(subject),
    async rehearse() {
      await send(true);
      return { lines: [{ text }], run: () => send(false).then(() => ({ lines: [{ state: "done", text }] })) };
    },
  };
}

export function promote(subject: Subject): Action {
  const { env: from, stack, version: if_from_version, elsewhere } = subject;
  return {
    label: "Promote",
    title: `Promote ${stack} from ${from}`,
    route: `POST ${STACK}/promote`,
    obstacle: unpublished(subject) || (elsewhere.length === 0 && "There is no other environment to promote it to."),
    fields: [{ name: "env", label: "To", choices: elsewhere.map(({ env_id }) => [env_id, env_id]) }],
    rehearse({ env = "" }) {
      const { version = "" } = elsewhere.find(({ env_id }) => env_id === env) ?? {};
      return changeOutlook({ ...subject, version }, (conditions) =>
        call("POST", `${STACK}/promote`, { params: { env, stack }, body: { from, if_from_version, ...conditions } }),
      );
    },
  };
}

function refreshOutlook(subject: Subject, pull: boolean, verb: string): Promise<Outlook> {
  return changeOutlook(
    subject,
    (conditions) => call("POST", `${STACK}/refresh`, { params: paramsOf(subject), body: { pull, ...conditions } }),
    verb,
  );
}

export function updateImages(subject: Subject, newer: readonly ImageView[]): Action {
  return {
    label: "Update images",
    title: `Update the images of ${nameOf(subject)}`,
    route: `POST ${STACK}/refresh`,
    obstacle: unpublished(subject),
    async rehearse() {
      const outlook = await refreshOutlook(
        subject,
        true,
        "Will take what each tag means now, also for services with data, in",
      );
      const moved = newer.map(({ image, digest, latest }) => ({
        subject: image,
        text: `From ${shortDigest(digest ?? "")} to ${shortDigest(latest ?? "")}, when last asked.`,
      }));
      return { ...outlook, lines: [...moved, ...outlook.lines] };
    },
  };
}

export function deploySecrets(subject: Subject): Action {
  return {
    label: "Deploy secrets",
    title: `Deploy the secrets of ${nameOf(subject)}`,
    route: `POST ${STACK}/refresh`,
    obstacle: unpublished(subject),
    rehearse: () => refreshOutlook(subject, false, "Will read the secrets again, for"),
  };
}
