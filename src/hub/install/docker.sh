os_release=/etc/os-release

# Some packagers' builds call their version "dev". `config --variables` came with 2.26.
is_recent_compose() {
  at_least "$("$@" version --short 2>/dev/null)" 2 26 || "$@" config --help 2>/dev/null | grep -q -e --variables
}

has_compose() {
  is_recent_compose docker compose || is_recent_compose docker-compose ||
    grep -qs '^compose_command:' "${TUGD_CONFIG:-/etc/tugd/agent.yaml}"
}

has_engine() { timeout 60 docker version >/dev/null 2>&1; }
os_fact() { sed -n "s/^$1=//p" "$os_release" 2>/dev/null | tr -d "\"'\r"; }
step() { docker_steps="$docker_steps  $*
"; }

# Sets docker_steps to the commands that give this host what it lacks, and docker_source to where that comes from:
# `distribution`, `docker` for Docker's own repository, or nothing. An engine that is there is never replaced.
plan_docker() {
  docker_steps= docker_source=distribution apt_compose=
  major=$(os_fact VERSION_ID | sed 's/[^0-9].*//')
  case " $(os_fact ID) $(os_fact ID_LIKE) " in
    *" ubuntu "*) plan_apt ubuntu 22 docker-compose-v2 "docker.io docker-buildx" ;;
    *" debian "*) plan_apt debian 13 docker-compose "docker.io docker-cli docker-buildx" ;;
    " amzn "*) docker_source= ;;
    *" rhel "* | *" centos "* | " ol "*) plan_dockers_rpm centos ;;
    *" fedora "*)
      if [ "${major:-0}" -lt 41 ] || rpm -q docker-ce >/dev/null 2>&1; then plan_dockers_rpm fedora; else
        step dnf install -y $(has docker || echo moby-engine docker-cli docker-buildx) docker-compose
      fi ;;
    *" arch "*) step pacman -S --needed --noconfirm $(has docker || echo docker docker-buildx) docker-compose ;;
    *" suse "*) step zypper --non-interactive install $(has docker || echo docker docker-buildx) docker-compose ;;
    *" alpine "*) step apk add $(has docker || echo docker) docker-cli-compose ;;
    *) docker_source= ;;
  esac
  if [ -n "$docker_source" ] && ! has docker && [ -d /run/systemd/system ]; then step systemctl enable --now docker; fi
}

# plan_apt FAMILY FIRST_RECENT_RELEASE COMPOSE ENGINE. Debian's testing and unstable have no number.
plan_apt() {
  family=$1
  if dpkg-query -W -f '${Status}' docker-ce-cli 2>/dev/null | grep -q 'ok installed'; then
    apt_compose=docker-compose-plugin
    step apt-get update
    step apt-get install -y --no-remove $apt_compose
  elif [ -z "$major" ] || [ "$major" -ge "$2" ]; then
    apt_compose=$3
    step apt-get update
    step apt-get install -y --no-remove $(if has docker; then echo --no-install-recommends; else echo "$4"; fi) "$3"
  else
    plan_dockers_deb
  fi
}

plan_dockers_deb() {
  docker_steps= docker_source=docker
  repository=https://download.docker.com/linux/$family key=/etc/apt/keyrings/docker.asc
  codename=$(os_fact UBUNTU_CODENAME)
  step curl -fsSL --create-dirs -o $key $repository/gpg
  step chmod a+rX /etc/apt/keyrings $key
  step "echo 'deb [signed-by=$key] $repository ${codename:-$(os_fact VERSION_CODENAME)} stable' >/etc/apt/sources.list.d/docker.list"
  step apt-get update
  step apt-get install -y $(has docker || echo docker-ce docker-buildx-plugin) docker-compose-plugin
}

plan_dockers_rpm() {
  docker_source=docker
  step curl -fsSL -o /etc/yum.repos.d/docker-ce.repo "https://download.docker.com/linux/$1/docker-ce.repo"
  step dnf install -y $(has docker || echo docker-ce docker-buildx-plugin) docker-compose-plugin
}

explain_docker() {
  name=$(os_fact PRETTY_NAME)
  case $docker_source in
    distribution) say "add --install-docker to the end of the line, or run these commands:" ;;
    docker) say "${name:-This distribution} has no Compose 2.26 of its own. These commands use Docker's repository:" ;;
    *) say "see https://docs.docker.com/engine/install/ for ${name:-this distribution}." ;;
  esac
  printf '%s' "$docker_steps" >&2
}

# Names what is missing, unless --install-docker will bring it.
check_docker() {
  docker_steps= docker_source= absent=
  if ! has docker; then absent="Docker Engine, and "; fi
  if [ -z "$absent" ] && [ -z "$install_docker" ] && ! has_engine; then
    lacks "a running Docker engine. Try \`systemctl start docker\`."
  fi
  if [ -z "$absent" ] && has_compose; then return; fi
  plan_docker
  if [ -n "$install_docker" ] && [ "$docker_source" = distribution ]; then return; fi
  lacks "${absent}Docker Compose 2.26 or later, as \`docker compose\` or \`docker-compose\`."
  explain_docker
}

# A release's number does not tell what its mirrors hold: Ubuntu 24.04 has a recent Compose only among its updates.
require_recent_candidate() {
  apt-get update >&2 || fail "apt could not update its lists. Nothing was installed."
  candidate=$(LC_ALL=C apt-cache policy "$apt_compose" | sed -n 's/^ *Candidate: \([0-9]*:\)\{0,1\}//p')
  if at_least "$candidate" 2 26; then return; fi
  plan_dockers_deb
  explain_docker
  fail "nothing was installed. Run those commands, then run this again."
}

set_up_docker() {
  [ -n "$install_docker" ] || return 0
  if [ -n "$docker_steps" ]; then
    say "installing Docker's packages from this distribution."
    # On a first boot, something else often holds apt's lock.
    printf 'DPkg::Lock::Timeout "600";\n' >"$scratch/apt.conf"
    export APT_CONFIG="$scratch/apt.conf" DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
    [ -z "$apt_compose" ] || require_recent_candidate
    printf '%s' "$docker_steps" | grep -v 'apt-get update' >"$scratch/docker.sh"
    sh -ex "$scratch/docker.sh" >&2 || fail "that command failed, so tugd was not installed. Run the line again."
    hash -r
  fi
  has_engine || systemctl start docker || true
  has_engine || fail "Docker's engine does not answer, so tugd was not installed. See \`journalctl -u docker\`."
  has_compose || fail "this distribution's Compose is older than 2.26. See https://docs.docker.com/compose/install/linux/."
}
