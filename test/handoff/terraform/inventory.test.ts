import { describe, expect, test } from "vitest";
import { digestOf } from "../../../src/handoff/documents.ts";
import { readInventory } from "../../../src/handoff/terraform/inventory.ts";
import { kubernetesInventory, parseManifests, parseScope } from "../../../src/handoff/terraform/kubernetes.ts";
import { dockerInventory } from "../../../src/handoff/terraform/state.ts";
import { asDocument, inventoryOf, realPlan, stateOf } from "./fixtures.ts";

const addresses = (inventory) => inventory.objects.map(({ address }) => address);

describe("from a state", () => {
  const state = asDocument(
    stateOf({
      'docker_volume.v["b"]': "b",
      'docker_volume.v["a"]': "a",
      'module.db["x"].docker_network.n': "n",
      "data.docker_network.bridge": "bridge",
      "docker_image.i": "i",
    }),
  );

  test("binds each object of a real state to its id and its values", () => {
    const real = realPlan("terraform-release").prior_state;
    const objects = real.values.root_module.resources.map(({ address, values }) => ({
      address,
      import_id: values.id,
      render_digest: digestOf(values),
    }));
    const content = { schema_version: "tugd.handoff-inventory.v1", namespace: "shop", objects };
    expect(dockerInventory("shop", asDocument(real))).toEqual({ ...content, inventory_digest: digestOf(content) });
  });

  test("takes containers, volumes and networks from every module, sorted", () => {
    expect(addresses(dockerInventory("shop", state))).toEqual([
      'docker_volume.v["a"]',
      'docker_volume.v["b"]',
      'module.db["x"].docker_network.n',
    ]);
  });

  test("narrows to a module, a resource or an instance, and records the instances left out", () => {
    expect(addresses(dockerInventory("shop", state, ["module.db"]))).toHaveLength(1);
    expect(addresses(dockerInventory("shop", state, ["docker_volume.v"]))).toHaveLength(2);
    expect(dockerInventory("shop", state, ['docker_volume.v["a"]']).left_out).toEqual(['docker_volume.v["b"]']);
  });

  test("refuses an address that is not there, an empty state, and a plan", () => {
    expect(() => dockerInventory("shop", state, ["module.d"])).toThrow(/module.d: no container/);
    expect(() => dockerInventory("shop", asDocument({ format_version: "1.0" }))).toThrow(/no object in scope/);
    expect(() => dockerInventory("shop", asDocument(realPlan("tofu-release")))).toThrow(/is not a state/);
  });
});

describe("from Kubernetes manifests", () => {
  const scope = "namespace: shop\ncomponents: [web, worker]\nservice_components: [web]\n";
  const manifest = (kind, name, namespace = "shop") =>
    `---\nkind: ${kind}\nmetadata: {name: ${name}, namespace: ${namespace}}\nspec: {replicas: 2.0}\n`;
  const rendered = manifest("Deployment", "web") + manifest("Deployment", "worker") + manifest("Service", "web");
  const take = (scopeText, text) => kubernetesInventory(parseScope(scopeText, "scope"), parseManifests(text, "all"));

  test("gives each kind its address and import id", () => {
    const { objects } = take(
      `${scope}autoscaled_components: [worker]\nscheduled_components: [backup]`,
      `${rendered}${manifest("HorizontalPodAutoscaler", "worker")}${manifest("CronJob", "backup")}---\n# empty\n`,
    );
    expect(objects.map(({ address, import_id }) => `${address} ${import_id}`)).toEqual([
      'kubernetes_cron_job_v1.job["backup"] shop/backup',
      'kubernetes_deployment_v1.workload["web"] shop/web',
      'kubernetes_deployment_v1.workload["worker"] shop/worker',
      'kubernetes_horizontal_pod_autoscaler_v2.workload["worker"] shop/worker',
      'kubernetes_service_v1.workload["web"] shop/web',
    ]);
  });

  test("gives the same digests for YAML, a JSON list and a file saved on Windows", () => {
    const item = (kind, name) =>
      `{"spec":{"replicas":2.0},"kind":"${kind}","metadata":{"name":"${name}","namespace":"shop"}}`;
    const list = `{"kind":"List","items":[${item("Service", "web")},${item("Deployment", "worker")},${item("Deployment", "web")}]}`;
    const windows = (text) => `\uFEFF${text.replaceAll("\n", " \r\n")}`;
    expect(take(scope, list)).toEqual(take(scope, rendered));
    expect(take(windows(scope), windows(rendered))).toEqual(take(scope, rendered));
    expect(take(scope, list.replace("2.0", "2"))).not.toEqual(take(scope, rendered));
  });

  test.each([
    ["namespace: shop\ncomponents: [web, worker]", rendered, /Service worker: in scope, but not rendered/],
    [scope, rendered + manifest("ConfigMap", "web"), /ConfigMap web: rendered, but not in scope/],
    [scope, rendered + manifest("Service", "web"), /Service web: rendered twice/],
    [scope, rendered.replace("shop", "other"), /Deployment web: its namespace is other/],
    [`${scope}autoscaled_components: [db]`, rendered, /db is not in components/],
    [`${scope}scheduled_components: [web]`, rendered, /web is a component/],
    [scope.replace("worker", "web"), rendered, /web is listed twice/],
    ["namespace: shop\ncomponents: []", "", /at least one/],
    [`${scope}sheduled_components: []`, rendered, /Did you mean|unknown key/],
    [scope, "kind: [", /all, line 1: not a manifest/],
  ])("refuses a mismatch (%#)", (scopeText, text, reason) => expect(() => take(scopeText, text)).toThrow(reason));
});

describe("reading", () => {
  const volume = { address: "docker_volume.data", import_id: "data", render_digest: "x" };
  const sealed = (objects, extra = {}) => {
    const content = { schema_version: "tugd.handoff-inventory.v1", namespace: "shop", objects, ...extra };
    return asDocument({ ...content, inventory_digest: digestOf(content) });
  };

  test("refuses an inventory that was edited", () => {
    expect(() => readInventory(asDocument({ ...inventoryOf([volume]), namespace: "other" }))).toThrow(/digest/);
  });

  test("accepts further fields that the digest covers", () => {
    expect(readInventory(sealed([volume], { ticket: 7 })).objects).toEqual([volume]);
  });

  test.each([
    [[], /no object/],
    [[volume, volume], /listed twice/],
    [[volume, { ...volume, address: "docker_volume.again" }], /more than once/],
    [[{ ...volume, address: "docker_volume.data[a]" }], /not a resource address/],
    [[{ ...volume, address: "${docker_volume.data}" }], /not a resource address/],
    [[{ ...volume, address: 'kubernetes_service_v1.workload["a"]', import_id: "other/a" }], /not in the namespace/],
  ])("refuses sealed nonsense (%#)", (objects, reason) => expect(() => readInventory(sealed(objects))).toThrow(reason));
});
