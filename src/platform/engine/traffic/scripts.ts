// What the helper container runs, with the host's own bash. Values reach it only as arguments.

/** A namespace is `host`, or `PID:ID` of a container. A file under /run/rules tells when a name's rules end, and where they are. */
const LIBRARY = String.raw`
shopt -s nullglob
[[ -d /run/rules ]] || mkdir -p /run/rules
# The process id may have gone to another process since the engine told it.
lives() { local pid id; IFS=: read -r pid id <<<"$1"; [[ $(<"/proc/$pid/cgroup") == *"$id"* ]]; } 2>/dev/null
enter() {
  local where=$1; shift
  if [[ $where == host ]]; then "$@"; elif lives "$where"; then nsenter "--net=/proc/$@{where%:*}/ns/net" "$@"; fi
}
now() { local up rest; read -r up rest </proc/uptime; IFS=. read -r up rest <<<"$up"; NOW=$((up * 100 + 10#$rest)); }
# Name, namespace, program, nat, filter and mangle rules. The old rules go and the new ones come in one step.
put() {
  local saved own text table new old
  [[ $3 != nft ]] || { nft -f - <<<"$4"; return; }
  saved=$(enter "$2" "$3-save" 2>/dev/null)
  [[ $saved != *"$1"* ]] || own=$'\n'$(sed -n "/^\*/p; /--comment \"\?$1\"\? /s/^-A/-D/p" <<<"$saved")
  for table in nat filter mangle raw; do
    # Its rules stay until all go.
    [[ $table != raw || $# == 3 ]] || continue
    case $table in nat) new=$4 ;; filter) new=$5 ;; *) new=$6 ;; esac
    old=$@{own#*$'\n*'"$table"}; old=$@{old%%$'\n*'*}
    [[ $old$new ]] && text+="*$table$old"$'\n'"$new"$'\nCOMMIT\n'
  done
  [[ -z $text ]] || enter "$2" "$3-restore" --wait --noflush <<<"$text" || { [[ $2 != host ]] && ! lives "$2"; }
}
finish() { local job status=0; for job; do wait "$job" || status=1; done; return $status; }
places() { [[ ! -e /run/rules/$1 ]] || tail -n +3 "/run/rules/$1"; }
wipe() {
  local name=$1 where jobs=(); shift
  for where in $({ places "$name"; printf '%s\n' host "$@"; } | sort -u); do
    put "$name" "$where" iptables & jobs+=($!)
    put "$name" "$where" ip6tables & jobs+=($!)
  done
  nft delete table inet "$name" 2>/dev/null
  finish "$@{jobs[@]}" && rm -f "/run/rules/$name"
}
lock() { exec 9>/run/lock; flock 9; }
`;

/** JavaScript would read bash's own `$` before a brace as its own. */
const script = (body: string): string => body.replaceAll("$@{", "${");

/**
 * Runs the scripts below, one at a time. It reads a count and so many words, each ended by a zero byte: a script and its
 * arguments. After the script's output it writes the exit code, between two zero bytes.
 */
export const SHELL = script(String.raw`${LIBRARY}
while read -rd '' count; do
  words=()
  while ((count--)); do IFS= read -rd '' word || exit; words+=("$word"); done
  now; echo $NOW $$ >/run/used
  (set -- "$@{words[@]:1}"; eval "$@{words[0]}") </dev/null 2>&1
  printf '\0%d\0' $?
done`);

/** The helper's own process. It ends rules whose time or container is gone, and itself once it has long been of no use. */
export const WATCHDOG = script(`${LIBRARY}
now; echo $NOW >/run/used
# A trap runs inside the read below, whose timeout would cut its work short.
trap 'ending=1' TERM
due() {
  local until containers one
  { read -r until; read -r containers; } <"$1" || return 1
  ((until > 0 && NOW >= until)) && return 0
  for one in $containers; do [[ -e /proc/$@{one%:*}/ns/net ]] || return 0; done
  return 1
}
# Waiting on a pipe that stays empty starts no process.
exec 8<> <(:)
while read -rt 0.1 -u 8 _ || (($? > 128)) || sleep 0.1; do
  [[ -z $ending ]] || { lock; for file in /run/rules/*; do wipe "$(basename "$file")"; done; exit; }
  now; files=(/run/rules/*)
  for file in "$@{files[@]}"; do due "$file" && (lock; due "$file" && wipe "$(basename "$file")"); done
  # A shell that is still there belongs to a deploy, which may be pulling its images.
  read -r used shell </run/used && (($@{#files[@]} == 0 && NOW - used > 6000)) && [[ ! -e /proc/$shell/ns ]] && exit
done`);

/** Name, hundredths of a second or 0, containers; then namespace, program, and nat, filter and mangle rules, many times. */
export const SET_RULES = script(String.raw`
lock; name=$1 until=$(($2 > 0 ? NOW + $2 : 0)) containers=$3; shift 3
for one in $containers; do lives "$one" || { wipe "$name"; exit; }; done
earlier=$(places "$name"); jobs=(); set=" "
while (($#)); do put "$name" "$1" "$2" "$3" "$4" "$5" & jobs+=($!); set+="$1 "; shift 5; done
for where in $earlier; do
  [[ $set == *" $where "* ]] || { put "$name" "$where" iptables; put "$name" "$where" ip6tables; }
done
{ echo "$until"; echo "$containers"; printf '%s\n' $set | sort -u; } >/run/next; mv /run/next "/run/rules/$name"
finish "$@{jobs[@]}"`);

/** Name, raw rules. They are only for a host that tracks no IPv6 of its own accord, and a swap can do without them. */
export const SET_ZONE = script(String.raw`
lock; saved=$(ip6tables-save)
[[ $saved == *"$1"* ]] || grep -v tugd- <<<"$saved" | grep -qE 'DNAT|MASQUERADE|REDIRECT|-m (conntrack|state)' ||
  printf '*raw\n%s\nCOMMIT\n' "$2" | ip6tables-restore --wait --noflush`);

/** Name, namespaces. */
export const CLEAR_RULES = script(`lock; wipe "$@"`);

/** Name. A new helper has no file for it, and a firewall that was loaded anew has none of its rules. */
export const STANDS = script(`
[[ -e /run/rules/$1 && $(iptables-save -t mangle 2>/dev/null) == *"$1"* ]] && echo stands`);

export const HOST = script(`
for program in iptables-save iptables-restore nsenter flock ss awk timeout; do
  command -v $program >/dev/null || { echo "lacks $program"; exit; }
done
iptables --wait -t nat -S DOCKER >/dev/null 2>&1 && echo chain
ip6tables --wait -t nat -S OUTPUT >/dev/null 2>&1 && echo ipv6
# The chains that iptables keeps in nftables are named in capitals, and have one family each.
nft list chains 2>/dev/null | awk '
  $1 == "table" { family = $2; table = $3 } $1 == "chain" { chain = $2 }
  /type filter hook input/ && (family == "inet" || chain != "INPUT") && table !~ /^tugd-/ { print "nftables" }'
grep MemAvailable /proc/meminfo
ss -Htuln | awk '{ print "port", $5 }'`);

/** Name, programs. A rule's place is the one that it has once the name's own rules have gone. */
export const HOST_TABLES = script(String.raw`
name=$1; shift
for program; do
  "$program-save" 2>/dev/null | grep -v -- "--comment \"\?$name\"\? " | awk -v program="$program" '
    /^\*/ { table = $1 }
    table == "*nat" && /^-A DOCKER | -j DOCKER$/ { print program, "nat", 0, $0 }
    table == "*filter" && /^-A / {
      place[$2]++
      if (/ -p tcp .*--dports? / && $2 !~ /^(DOCKER|FORWARD)/ && !/--comment "?tugd-/) print program, "filter", place[$2], $0
    }'
done`);

/** Namespace. `ss` finds the listeners without going through all other sockets, as /proc/net/tcp does. */
export const LISTENERS = script(`
lives "$1" && enter "$1" ss -Htln && echo "$(<"/proc/$@{1%:*}/net/arp")"`);

/** Namespace, published ports. After the container's sockets come those that `docker-proxy` has for it. */
export const SOCKETS = script(`
enter "$1" ss -Htani exclude time-wait exclude fin-wait-2; shift
echo proxied
for port; do ss -Htn "sport = :$port"; done`);

/** Namespace. */
export const COUNTERS = script(`
lives "$1" && echo "$(<"/proc/$@{1%:*}/net/netstat")"`);

/** Name, addresses, namespaces. */
export const CALLERS = script(String.raw`
name=$1 addresses=$2; shift 2
for where; do
  {
    saved=$({
      [[ $addresses != *.* ]] || enter "$where" iptables-save -c -t nat
      [[ $addresses != *:* ]] || enter "$where" ip6tables-save -c -t nat
    } | grep -F -- "$name")
    dialled=$(enter "$where" ss -Htn state syn-sent)
    for address in $addresses; do
      while IFS='[:' read -r _ calls rule; do
        [[ $rule == *" -d $address/"* ]] && echo "$where calls $calls"
      done <<<"$saved"
      [[ $@{dialled//[\[\]]} == *[\ :]"$address:"* ]] && echo "$where waiting"
    done
  } 2>/dev/null &
done
wait`);

/** Namespace, address, port. It prints the size of the answer, on a connection that is kept alive. */
export const FRONT_PAGE = script(String.raw`
enter "$1" timeout 3 bash --norc -c '
  exec 3<>"/dev/tcp/$0/$1" && printf "GET / HTTP/1.1\r\nHost: localhost\r\nUser-Agent: tugd\r\n\r\n" >&3 &&
  read -rN 1 <&3 && { read -rN 4000 -t 0.05 rest <&3; echo $((1 + $@{#rest})); }' "$2" "$3" 2>/dev/null`);

/** The start of a TLS handshake that offers one old cipher. A server that refuses it still does so in TLS. */
const CLIENT_HELLO = String.raw`\x16\x03\x01\x00\x2d\x01\x00\x00\x29\x03\x03${"0".repeat(32)}\x00\x00\x02\x00\x2f\x01\x00`;

/** Namespace, address, ports. It prints each port with the first bytes of its answer, in hex. A busy server takes its time. */
export const GREET = script(String.raw`
where=$1 address=$2; shift 2
ask() {
  enter "$where" timeout "$3" bash --norc -c 'exec 3<>"/dev/tcp/$0/$1" && printf "$2" >&3 && head -c 5 <&3' \
    "$address" "$1" "$2" 2>/dev/null | od -An -tx1 | tr -d ' \n'
}
for port; do
  {
    answer=$(ask "$port" 'OPTIONS / HTTP/1.0\r\nUser-Agent: tugd\r\n\r\n' 10)
    [[ $answer ]] || answer=$(ask "$port" '${CLIENT_HELLO}' 3)
    echo "$port $answer"
  } &
done
wait`);
