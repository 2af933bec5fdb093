// Preloaded into tugd: has V8 compile every function of the bundle, so that the cache that it leaves holds them all.
const { setFlagsFromString } = require("node:v8");
const vm = require("node:vm");

vm.Script = class extends vm.Script {
  constructor(...args) {
    setFlagsFromString("--no-lazy");
    super(...args);
    // V8 rejects a cache that was made under other flags.
    setFlagsFromString("--lazy");
  }
};
