# /etc/tugd/agent.yaml. `tugd enroll` writes the first part; everything else is optional.
# configuration.md, in the manual, lists every key.
# A commented value is the default, unless it is marked as an example.

node_id: web-1
env_id: prod
# A production node never deletes volumes or stack data, whoever asks.
production: true

hub:
  url: https://hub.example.com:8770
  # ca_file: /etc/tugd/hub-ca.pem        # example: a private CA, or the hub's own certificate
  # proxy: http://proxy.example.com:3128 # example; else HTTPS_PROXY and NO_PROXY apply

vault:
  mount: jwt-tenancy
  role: tugd-enroll
  kv_mount: secret
  # addr: https://vault.example.com:8200 # example; without it, the hub's built-in store
  # namespace: team-a                    # example
  # ca_file: /etc/tugd/vault-ca.pem      # example

# Allow plain HTTP to other hosts. Only for an encrypted private network.
# insecure_http: false
# Being offline is normal for this host, and not a failure.
# laptop_mode: false

# Host paths that a stack may mount without `allow_privileged`.
# allowed_host_paths: [/etc/localtime:ro, /etc/timezone:ro, /usr/share/zoneinfo:ro]
# If set, only these stacks may ask for `allow_privileged`.
# privileged_stacks: [monitoring]        # example
# If set, only bundles signed with one of these keys from `tugd keygen` run.
# trusted_keys: [ed25519:Zm9vYmFyYmF6cXV4Zm9vYmFyYmF6cXV4Zm9vYmFyYmE] # example
# Used when neither `docker compose` nor `docker-compose` will do.
# compose_command: /opt/compose/docker-compose # example

# A deploy needs the manifest's disk_need_bytes times the factor, plus the headroom.
# disk:
#   factor: 2
#   headroom_bytes: 536870912

# keep_releases: 5
# Seconds between checks for a rotated secret.
# secret_check_s: 300
# Seconds between the daemon's heartbeats.
# interval_s: 30
# max_parallel_stacks: 4
# heal_attempts: 5
# pull_timeout_s: 1800
# build_timeout_s: 3600
