export const join = {
  node_id: "007",
  env_id: "prod",
  production: true,
  hub: { url: "https://hub.invalid:8770", ca: "-----BEGIN CERTIFICATE-----\nabc\n" },
  vault: { mount: "jwt-tenancy" },
  grant: "the-grant",
  placement: { coordinator_url: "https://hub.invalid:8770/envs/prod", token: "the-token" },
};
