stack: hello
secrets:
  # Set it with: tugd secret set hello/api --key token --env ENV
  API_TOKEN: { path: hello/api, key: token }
# These may be set per environment or node, with `tugd var set`.
vars: [GREETING, PORT]
# What the container writes here survives deploys, rollbacks and `down`.
data: [./data]
