import {
  deleteSecretSchema,
  importedSecretsSchema,
  importSecretsSchema,
  rollbackSecretSchema,
  secretChangeSchema,
  secretListSchema,
  secretRolledBackSchema,
  setSecretSchema,
  undeleteSecretSchema,
} from "../secrets.ts";
import type { Api } from "./contract.ts";

// An environment's secrets. No reply holds a value.

export const secretApi = {
  list: {
    method: "GET",
    path: "/v1/envs/:env/secrets",
    summary: "An environment's secrets and the stacks that use them, without their values",
    access: { role: "viewer" },
    reply: secretListSchema,
  },
  set: {
    method: "PUT",
    path: "/v1/envs/:env/secrets",
    summary: "Set one key of a secret, in a new version that keeps its other keys",
    access: { role: "deployer" },
    body: setSecretSchema,
    reply: secretChangeSchema,
  },
  import: {
    method: "POST",
    path: "/v1/envs/:env/secrets/import",
    summary: "Set keys of several secrets, in one new version of each that differs",
    access: { role: "deployer" },
    body: importSecretsSchema,
    reply: importedSecretsSchema,
  },
  rollback: {
    method: "POST",
    path: "/v1/envs/:env/secrets/rollback",
    summary: "Give a secret the values of an earlier version, in a new version",
    access: { role: "deployer" },
    body: rollbackSecretSchema,
    reply: secretRolledBackSchema,
  },
  delete: {
    method: "DELETE",
    path: "/v1/envs/:env/secrets",
    summary: "Delete a key, a version, or every version of a secret",
    access: { role: "deployer" },
    query: deleteSecretSchema,
    reply: secretChangeSchema,
  },
  undelete: {
    method: "POST",
    path: "/v1/envs/:env/secrets/undelete",
    summary: "Bring a deleted version of a secret back",
    access: { role: "deployer" },
    body: undeleteSecretSchema,
    reply: secretChangeSchema,
  },
} as const satisfies Api;
