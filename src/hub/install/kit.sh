# Installs the tugd agent on this host and enrols it. Running it again is safe, and re-enrols or upgrades.
#   --daemon          run tugd-agent.service (the default for a new node)
#   --timer           run tugd-tick.timer, with no resident process
#   --no-units        install, enrol and tick once, on a host without systemd
#   --install-docker  install Docker and Compose from the distribution, if they are missing

home=/usr/local/lib/tugd
hub_home=/usr/local/lib/tugd-hub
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
  mode=daemon install_docker=
  if systemctl --quiet is-enabled tugd-tick.timer 2>/dev/null; then mode=timer; fi
  for option; do
    case $option in
      --daemon | --timer | --no-units) mode=${option#--} ;;
      --install-docker) install_docker=1 ;;
      *) say "unknown option $option. Use --daemon, --timer, --no-units or --install-docker."; exit 2 ;;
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

has_node() { at_least "$(node --version 2>/dev/null)" 20 19; }

is_beneath() {
  case $(readlink -f "$1") in "$(readlink -f "$2" || echo "$2")"/*) ;; *) return 1 ;; esac
}

# A package has the hub's commands too, so it can take over the link that `tugd hub install` made.
is_ours() { is_beneath "$1" "$home" || { [ -n "$package" ] && is_beneath "$1" "$hub_home"; }; }

# Sets `package` to the hub's package for this host, and `foreign` to a tugd that came from apt or npm.
choose_agent() {
  # A 64-bit kernel may run a 32-bit system, as on many a Raspberry Pi.
  machine=$(uname -m)
  case $machine:$(getconf LONG_BIT 2>/dev/null) in
    *:32) package= machine="32-bit $machine" ;;
    x86_64:*) package=$package_x64 ;;
    aarch64:*) package=$package_arm64 ;;
    *) package= ;;
  esac
  foreign=
  if has tugd && ! is_ours "$(command -v tugd)"; then
    foreign=$(command -v tugd)
  elif [ -x /usr/bin/tugd ] && ! is_ours /usr/bin/tugd; then
    foreign=/usr/bin/tugd
  fi
}

check_host() {
  lacking=
  [ "$(id -u)" = 0 ] || fail "this needs root. Run \`sudo -i\`, then paste the line again."
  choose_agent
  if [ -z "$package$foreign" ] && ! has_node; then
    lacks "Node.js 20.19 or later, as \`node\` in /usr/bin or /usr/local/bin."
    say "a host needs no Node once the hub has a package for $machine. See \`tugd hub add-package\`."
  fi
  check_docker
  for tool in curl flock gzip sha256sum tar; do has "$tool" || lacks "the program $tool."; done
  [ "$mode" = no-units ] || [ -d /run/systemd/system ] || lacks "systemd. Add --no-units to do without it."
  [ -z "$lacking" ] || fail "nothing was changed. Install what is missing, then run this again."
}

# download URL SHA256. A slow line may take as long as it needs, but not stall.
download() {
  url=$1 sum=$2
  set -- --fail --silent --show-error --retry 3 --connect-timeout 30 --speed-limit 1000 --speed-time 60 --max-time 14400
  if [ -n "$hub_ca" ]; then
    printf '%s\n' "$hub_ca" >"$scratch/ca.pem"
    set -- "$@" --cacert "$scratch/ca.pem"
  fi
  curl "$@" --output "$scratch/agent.tgz" --globoff --url "$url" || fail "could not download the agent. Nothing was changed."
  printf '%s  %s\n' "$sum" "$scratch/agent.tgz" | sha256sum -c >/dev/null 2>&1 ||
    fail "the download does not match its SHA-256. Nothing was changed; run the line again."
}

# unpack FOLDER [OPTION]
unpack() {
  rm -rf "$1"
  mkdir -p "$1"
  tar -xzmf "$scratch/agent.tgz" --no-same-owner -C "$@" || fail "could not unpack the agent. Nothing was changed."
}

starts() { complaint=$("$1/bin/tugd" --version 2>&1); }

# Each sets `agent` to a folder that holds a tugd which starts here.
fetch_package() {
  agent=$home/versions/${package#* }
  starts "$agent" && return
  download "$package_url${package% *}" "${package% *}"
  unpack "$partial" --strip-components=1
  if starts "$partial"; then keep_partial; return; fi
  say "the hub's package does not start here: $complaint"
  case $complaint in *libatomic*) say "run \`apt-get install libatomic1\` or \`dnf install libatomic\` for it." ;; esac
  has_node || fail "nothing was changed. Put that right, or install Node.js 20.19 or later, then run this again."
  fetch_for_own_node
}

fetch_for_own_node() {
  say "using this host's Node.js."
  agent=$home/versions/$agent_folder
  starts "$agent" && return
  download "$agent_url" "$agent_sha256"
  unpack "$partial"
  mkdir "$partial/bin"
  ln -s ../dist/tugd.cjs "$partial/bin/tugd"
  keep_partial
}

keep_partial() {
  sync -f "$partial"
  # It is there only if it is damaged, and the link may then point at it.
  [ -e "$agent" ] || unused=$agent
  rm -rf "$agent"
  mv "$partial" "$agent"
}

# A tugd from apt or npm is upgraded the way that it came. It needs only the units.
fetch_agent() {
  if [ -n "$foreign" ]; then
    tugd=$foreign agent=$scratch/agent
    say "keeping tugd $("$tugd" --version) at $tugd, which came from elsewhere."
    download "$agent_url" "$agent_sha256"
    unpack "$agent"
    return
  fi
  if [ -n "$package" ]; then fetch_package; else fetch_for_own_node; fi
  tugd=$agent/bin/tugd
}

# link TARGET NAME, in one step.
link() {
  ln -sfn "$1" "$2.new"
  mv -fT "$2.new" "$2"
}

switch_agent() {
  unused=
  if [ -n "$foreign" ]; then
    # The kit's own copy would hide it.
    if is_beneath /usr/local/bin/tugd "$home"; then rm /usr/local/bin/tugd; fi
    rm -rf "$home"
    return
  fi
  earlier=$(readlink "$home/current" | sed -n 's|^versions/\(.*\)-[0-9a-f]*$|\1|p')
  # A paste overrules an upgrade that is on trial.
  rm -f "$home/judge"
  link "versions/${agent##*/}" "$home/current"
  mkdir -p /usr/local/bin
  link "$home/current/bin/tugd" /usr/local/bin/tugd
  sync -f "$home"
  # 0.1.0 named its folders by their digests, and kept them one level up.
  for dir in "$home"/versions/* "$home"/versions/.partial.* "$home"/????????????????????????????????????????????????????????????????; do
    [ "$dir" = "$agent" ] || rm -rf "$dir"
  done
  version=$("$tugd" --version)
  [ "$earlier" != "$version" ] || earlier=
  say "installed tugd $version${earlier:+, in place of $earlier}."
}

enrol() {
  enrolled=$(printf '%s\n' "$join" | "$tugd" enroll --json) || fail "this host was not enrolled."
  node_id=$(printf '%s\n' "$enrolled" | sed -n 's/^ *"node_id": "\(.*\)",$/\1/p')
}

install_units() {
  mkdir -p "$units"
  for file in "$agent"/systemd/*; do
    unit=${file##*/}
    case $unit:$foreign in tugd-hub.service:* | tugd-upgrade.service:?*) continue ;; esac
    if [ -n "$foreign" ] && [ -e "/usr/lib/systemd/system/$unit" ]; then rm -f "$units/$unit"; else cp "$file" "$units/"; fi
  done
  if [ -n "$endpoint_listen" ]; then
    mkdir -p "$units/tugd-endpoint.socket.d"
    printf '[Socket]\nListenStream=\nListenStream=%s\n' "$endpoint_listen" >"$units/tugd-endpoint.socket.d/listen.conf"
  fi
  systemctl daemon-reload
}

stop_judge() { systemctl stop tugd-upgrade.service 2>/dev/null || true; }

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
  # First, or the judge of an upgrade would start the agent again. And last, for the agent may just have started one.
  stop_judge
  systemctl stop $node_units
  stop_judge
}

finish() {
  status=$?
  rm -rf "$scratch" "$partial" ${unused:+"$unused"}
  rmdir "$home/versions" "$home" 2>/dev/null || true
  # Also after a failed tick or a lost terminal: the node must not be left without its agent.
  if [ -n "$wanted" ] && ! systemctl start $wanted; then exit 1; fi
  exit "$status"
}

first_tick() {
  case $enrolled in *'"pending": true'*)
    say "$node_id waits for an admin to run \`tugd node approve $node_id\`${wanted:+, and then starts by itself}."
    return ;;
  esac
  case $wanted in *.socket) systemctl start tugd-endpoint.socket ;; esac
  say "running the first tick."
  "$tugd" tick || {
    status=$?
    say "the first tick failed with exit code $status. \`tugd doctor\` looks for the cause."
    exit "$status"
  }
  "$tugd" status || true
  say "$node_id is enrolled${wanted:+ and runs $wanted}."
}

main() {
  set -eu
  umask 022
  export PATH="$PATH:$system_path"
  read_options "$@"
  [ "$mode" = no-units ] || use_unit_environment
  check_host
  wanted= unused= partial=$home/versions/.partial.$$
  scratch=$(mktemp -d)
  trap finish EXIT
  trap 'exit 1' HUP INT TERM PIPE
  fetch_agent
  set_up_docker
  enrol
  if [ "$mode" != no-units ]; then
    install_units
    switch_units
  fi
  switch_agent
  first_tick
}
