import type { NodeView } from "./fleet.ts";
import { UPGRADES_FEATURE } from "./spec.ts";

/** For a node that cannot upgrade itself: why not, and what does it. Nothing in it names the node, so like ones group. */
export function upgradeByHand({ env_id, host }: NodeView, version: string): string | undefined {
  const paste = `paste the line from \`tugd node add NODE --env ${env_id}\` there`;
  if (host.installed_by === "apt") {
    const arch = host.arch === "arm64" ? "arm64" : "amd64";
    return `Its tugd came from apt. Run \`apt install ./tugd_${version}-1_${arch}.deb\` there.`;
  }
  if (host.installed_by === "npm") {
    const install = `npm install --global --ignore-scripts ./tugd-${version}.tgz`;
    return `Its tugd came from npm. Run \`${install} && systemctl try-restart tugd-agent\` there.`;
  }
  if (host.installed_by === "folder") return `Its tugd was put there by hand. Replace that, or remove it and ${paste}.`;
  if (!host.installed_by) return `Its agent cannot upgrade itself yet. Unless it came from apt or npm, ${paste}.`;
  if (!host.supports?.includes(UPGRADES_FEATURE)) return `It runs without tugd's systemd units, so ${paste}.`;
  return host.upgrade_keys ? undefined : `It has no \`upgrade_keys\`. Run \`tugd keygen\` once, then ${paste}.`;
}
