import { expect, test } from "vitest";
import { isOutside, thingsOf } from "../../../../src/node/stack/prepare/limits/reach.ts";

const outside = (web: object, top = {}) =>
  thingsOf({ name: "blog", services: { web }, ...top }, "blog")
    .filter((thing) => isOutside(thing, "blog"))
    .map(({ where, name }) => `${where.replace("services.web.", "")} ${name}`);
const build = { context: "." };

test.each([
  [{ image: "postgres:16", container_name: "nginx", network_mode: "none" }],
  [{ build, network_mode: "service:db", external_links: ["blog-db-1:db"] }],
  [{ build: { ...build, network: "default", tags: ["blog/web:2"] }, image: "ghcr.io/acme/blog-web:1" }],
])("%j names nothing outside the stack", (web) => {
  expect(outside(web, { networks: { default: { name: "blog_default" } } })).toEqual([]);
});

test.each([
  [{ build, image: "docker.io/library/postgres:16" }, "image postgres"],
  [{ build, image: "blog.example.com/billing:1" }, "image blog.example.com/billing"],
  [{ build: { ...build, tags: ["billing-web"] } }, "build.tags billing-web"],
  [{ build: { ...build, network: "billing_default" } }, "build.network billing_default"],
  [{ image: "tugd.local/pinned:billing.1" }, "image tugd.local/pinned:billing.1"],
  [{ network_mode: "billing_default" }, "network_mode billing_default"],
  [{ pre_start: [{ network_mode: "billing_default" }] }, "pre_start.network_mode billing_default"],
  [{ external_links: ["billing-db-1:db"] }, "external_links billing-db-1"],
  [{ volumes_from: ["container:billing-db-1:ro"] }, "volumes_from billing-db-1"],
])("%j reaches outside", (web, finding) => {
  expect(outside(web)).toEqual([finding]);
});

test("so do an external network, and a volume on a share", () => {
  const driver_opts = { type: "nfs", o: "addr=nas,rw", device: ":/billing" };
  const top = { networks: { proxy: { external: true } }, volumes: { files: { name: "blog_files", driver_opts } } };
  expect(outside({}, top)).toEqual(["volumes.files nas:/billing", "networks.proxy proxy"]);
});
