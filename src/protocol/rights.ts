// This file imports no code, so that the dashboard can use it in the browser.
import type { Rights } from "./sign-in.ts";

export function rightsInWords({ role, privileged, envs, stacks }: Rights): string {
  const parts = [
    role === "deployer" && privileged ? "privileged deployer" : role,
    envs.length > 0 && `in ${envs.join(", ")}`,
    stacks.length > 0 && `for ${stacks.join(", ")}`,
  ];
  return parts.filter(Boolean).join(" ");
}
