import { isPrivate, type Permissions } from "../../../../bundle/modes.ts";
import { Failure } from "../../../../core/failure.ts";
import type { ComposeGrant } from "../render/compose-model.ts";
import { type Access, accessOfCopy } from "./access.ts";
import type { ContainerUser } from "./users.ts";

/** The mode and owner of a config or secret: what the service asks for, else those of its `source`. No owner is root. */
export function accessOfGrant(
  { source: name, mode: written, uid, gid }: ComposeGrant,
  source: Permissions,
  user: () => ContainerUser,
): Pick<Access, "mode"> & Partial<Access> {
  const mode = (typeof written === "string" ? Number.parseInt(written, 8) : Number(written ?? source.mode)) & 0o777;
  if (!uid && !gid) return isPrivate(mode) || source.owner ? accessOfCopy({ ...source, mode }, user()) : { mode };
  if (![uid, gid].every((id) => /^\d{0,9}$/.test(String(id ?? "")))) {
    throw new Failure("COMPOSE_INVALID", `The \`uid\` or \`gid\` of ${name} is not a number.`, {
      remedy: "Write the id, not the name.",
    });
  }
  const owner = user().onHost([Number(uid ?? 0), Number(gid ?? 0)]);
  return { mode, owner, ...(owner[0] !== 0 && { needsOwner: true }) };
}
