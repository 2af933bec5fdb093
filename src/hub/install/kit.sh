# Installs the tugd agent on this host and enrols it. Running it again is safe, and re-enrols or upgrades.
#   --daemon    run tugd-agent.service (the default for a new node)
#   --timer     run tugd-tick.timer, with no resident process
#   --no-units  install, enrol and tick once, on a host without systemd

home=/usr/local/lib/tugd
system_path=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
units=/usr/local/lib/systemd/system
node_units="tugd-agent.service tugd-tick.timer tugd-tick.service tugd-endpoint.socket tugd-endpoint.service"

say() { printf 'tugd: %s\n' "$*" >&2; }
fail() { say "$*"; exit 1; }
has() { command -v "$1" >/dev/null 2>&1; }
lacks() { say "missing: $*"; lacking=1; }

# at_least VERSION MAJOR MINOR
at_least() {
  case ${1#v} in [0-9]*.[0-9]*) ;; *) return 1 ;; esac
  printf '%s\n' "${1#v}" | { IFS=. read -r major minor _ && [ $((major * 1000 + minor)) -ge $(($2 * 1000 + $3)) ]; } 2>/dev/null
}

read_options() {
  mode=daemon
  if systemctl --quiet is-enabled tugd-tick.timer 2>/dev/null; then mode=timer; fi
  for option; do
    case $option in
      --daemon | --timer | --no-units) mode=${option#--} ;;
      *) say "unknown option $option. Use --daemon, --timer or --no-units."; exit 2 ;;
    esac
  done
}

# The checks and the first tick must see what the units will see.
use_unit_environment() {
  export PATH=$system_path HOME=~root
  pattern='(DOCKER|TUGD|NODE|XDG|SSL_CERT)_[A-Z_]+|(HTTPS?|NO|ALL)_PROXY|(https?|no|all)_proxy'
  dropped=$(env | sed -En "s/^($pattern)=.*/\1/p")
  unset $dropped
  if [ -r /etc/default/tugd ]; then read_settings </etc/default/tugd; fi
  for name in $dropped; do
    case $name in
      DOCKER_HOST | HTTPS_PROXY | https_proxy | NODE_EXTRA_CA_CERTS)
        printenv "$name" >/dev/null || say "ignoring $name, which the units would not see. Set it in /etc/default/tugd." ;;
    esac
  done
}

# As systemd reads an EnvironmentFile: a value is text, with or without quotes, and is never run.
read_settings() {
  while read -r line || [ -n "$line" ]; do
    name=${line%%=*} value=${line#*=}
    case $name in "$line" | "" | [0-9]* | *[!A-Za-z0-9_]*) continue ;; esac
    case $value in \"*\" | \'*\') value=${value#?}; value=${value%?} ;; esac
    export "$name=$value"
  done
}

# Some packagers' builds call their version "dev". `config --variables` came with 2.26.
is_recent_compose() {
  at_least "$("$@" version --short 2>/dev/null)" 2 26 || "$@" config --help 2>/dev/null | grep -q -e --variables
}

has_compose() {
  is_recent_compose docker compose || is_recent_compose docker-compose ||
    grep -qs '^compose_command:' "${TUGD_CONFIG:-/etc/tugd/agent.yaml}"
}

check_host() {
  lacking=
  [ "$(id -u)" = 0 ] || fail "this needs root. Run \`sudo -i\`, then paste the line again."
  at_least "$(node --version 2>/dev/null)" 20 19 || lacks "Node.js 20.19 or later, as \`node\` in /usr/bin or /usr/local/bin."
  if ! has docker; then
    lacks "Docker. Install Docker Engine and its client."
  elif ! timeout 60 docker version >/dev/null 2>&1; then
    lacks "a running Docker engine. Try \`systemctl start docker\`."
  fi
  has_compose || lacks "Docker Compose 2.26 or later, as \`docker compose\` or \`docker-compose\`."
  for tool in curl flock gzip sha256sum tar; do has "$tool" || lacks "the program $tool."; done
  [ "$mode" = no-units ] || [ -d /run/systemd/system ] || lacks "systemd. Add --no-units to do without it."
  [ -z "$lacking" ] || fail "nothing was changed. Install what is missing, then run this again."
}

download_agent() {
  set -- --fail --silent --show-error --retry 3 --connect-timeout 30 --max-time 900 --output "$scratch/agent.tgz"
  if [ -n "$hub_ca" ]; then
    printf '%s\n' "$hub_ca" >"$scratch/ca.pem"
    set -- "$@" --cacert "$scratch/ca.pem"
  fi
  curl "$@" --globoff --url "$agent_url" || fail "could not download the agent. Nothing was changed."
  printf '%s  %s\n' "$agent_sha256" "$scratch/agent.tgz" | sha256sum -c >/dev/null 2>&1 ||
    fail "the download does not match its SHA-256. Nothing was changed; run the line again."
  mkdir "$scratch/agent"
  tar -xzf "$scratch/agent.tgz" -C "$scratch/agent" --no-same-owner
}

is_ours() {
  case $(readlink -f "$1") in "$(readlink -f "$home" || echo "$home")"/*) ;; *) return 1 ;; esac
}

# A tugd from apt or npm has the hub's commands too, and is upgraded the way that it came.
install_agent() {
  # The kit's own copy would hide one that came later.
  if [ -x /usr/bin/tugd ] && ! is_ours /usr/bin/tugd && is_ours /usr/local/bin/tugd; then
    rm /usr/local/bin/tugd
    hash -r
  fi
  if has tugd && ! is_ours "$(command -v tugd)"; then
    say "keeping tugd $(tugd --version) at $(command -v tugd), which came from elsewhere."
    return
  fi
  mkdir -p "$home" /usr/local/bin
  if [ ! -d "$home/$agent_sha256" ]; then
    rm -rf "$home/partial"
    cp -R "$scratch/agent" "$home/partial"
    sync -f "$home/partial"
    mv "$home/partial" "$home/$agent_sha256"
  fi
  ln -sfn "$home/$agent_sha256/dist/tugd.cjs" /usr/local/bin/.tugd.new
  mv -f /usr/local/bin/.tugd.new /usr/local/bin/tugd
  say "installed tugd $(tugd --version)."
}

remove_older_agents() {
  for dir in "$home"/*; do
    [ "$dir/dist/tugd.cjs" = "$(readlink /usr/local/bin/tugd)" ] || rm -rf "$dir"
  done
}

install_units() {
  mkdir -p "$units"
  for unit in $node_units; do
    if [ -e "/usr/lib/systemd/system/$unit" ]; then rm -f "$units/$unit"; else cp "$scratch/agent/systemd/$unit" "$units/"; fi
  done
  if [ -n "$endpoint_listen" ]; then
    mkdir -p "$units/tugd-endpoint.socket.d"
    printf '[Socket]\nListenStream=\nListenStream=%s\n' "$endpoint_listen" >"$units/tugd-endpoint.socket.d/listen.conf"
  fi
  systemctl daemon-reload
}

# Stops the agent, so that the first tick gets its lock. Containers keep running.
switch_units() {
  wanted=tugd-agent.service
  if [ "$mode" = timer ]; then wanted="tugd-tick.timer${endpoint_listen:+ tugd-endpoint.socket}"; fi
  for unit in tugd-agent.service tugd-tick.timer tugd-endpoint.socket; do
    case " $wanted " in
      *" $unit "*) systemctl --quiet reenable "$unit" ;;
      *) systemctl --quiet disable "$unit" ;;
    esac
  done
  systemctl stop $node_units
  case $wanted in *.socket) systemctl start tugd-endpoint.socket ;; esac
}

finish() {
  status=$?
  rm -rf "$scratch"
  # Also after a failed tick or a lost terminal: the node must not be left without its agent.
  if [ -n "$wanted" ] && ! systemctl start $wanted; then exit 1; fi
  exit "$status"
}

first_tick() {
  say "running the first tick."
  tugd tick || {
    status=$?
    say "the first tick failed with exit code $status. \`tugd doctor\` looks for the cause."
    exit "$status"
  }
  tugd status || true
  say "$node_id is enrolled${wanted:+ and runs $wanted}."
}

main() {
  set -eu
  umask 022
  export PATH="$PATH:$system_path"
  read_options "$@"
  [ "$mode" = no-units ] || use_unit_environment
  check_host
  wanted=
  scratch=$(mktemp -d)
  trap finish EXIT
  trap 'exit 1' HUP INT TERM PIPE
  download_agent
  install_agent
  printf '%s\n' "$join" | tugd enroll >/dev/null
  if [ "$mode" != no-units ]; then
    install_units
    switch_units
  fi
  remove_older_agents
  first_tick
}

# Standard input is this script, which no command may read.
main "$@" </dev/null
