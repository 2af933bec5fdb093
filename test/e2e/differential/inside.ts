import type { Host } from "../../lab/index.ts";

/** Prints the user, the variables, and all that lies at the paths given: kind, mode, owner, content and access. */
const LOOK = String.raw`
echo "user $(id -u):$(id -g)"
tr '\n\0' '\r\n' < /proc/$$/environ | grep -v '^\(HOSTNAME\|SHLVL\|PWD\)=' | sed 's/^/variable /'
for root; do
  [ -e "$root" ] || continue
  find "$root" -xdev 2>/dev/null | while IFS= read -r path; do
    content=; [ -f "$path" ] && content=$(md5sum 2>/dev/null < "$path" || echo unreadable)
    kind=$(stat -c %F "$path"); [ -L "$path" ] && kind="link to $(readlink "$path")"
    echo "path $path: $kind, $(stat -c '%a %u:%g' "$path"), content $content."
  done 2>/dev/null
done`;

/** What each running service of the engine's only project looks like from inside, and its ports from outside. */
export async function lookInside(host: Pick<Host, "docker">, alsoAt: string[] = []) {
  const ids = (await host.docker(["ps", "-q"])).split("\n").filter(Boolean);
  const containers = ids.length > 0 ? JSON.parse(await host.docker(["inspect", ...ids])) : [];
  const services = {};
  for (const { Id, Name, Config, HostConfig, Mounts } of containers) {
    const paths = [...Mounts.map(({ Destination }) => Destination), ...alsoAt];
    const lines = await host.docker(["exec", Id, "sh", "-c", LOOK, "sh", ...paths]);
    services[Config.Labels["com.docker.compose.service"]] = {
      name: Name,
      command: Config.Cmd,
      ports: HostConfig.PortBindings ?? {},
      mounts: Mounts.map(
        ({ Destination, RW, Name = "" }) => `${Destination} ${RW ? "rw" : "ro"} ${Name.replace(/^[0-9a-f]{64}$/, "")}`,
      ).sort(),
      inside: [...new Set(lines.split("\n"))].sort(),
    };
  }
  return services;
}
