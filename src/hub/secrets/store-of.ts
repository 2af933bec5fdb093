import type { Hub } from "../hub.ts";
import { builtinSecrets } from "./builtin-secrets.ts";
import { outsideLinkOf } from "./outside-link.ts";
import { outsideSecrets } from "./outside-secrets.ts";
import type { SecretStore } from "./secret-store.ts";

export function storeOf(hub: Hub): SecretStore {
  const link = outsideLinkOf(hub);
  return link ? outsideSecrets(hub, link) : builtinSecrets(hub);
}
