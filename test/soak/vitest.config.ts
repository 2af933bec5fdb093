import { runOf } from "../../vitest.config.ts";

export default runOf([{ include: ["test/soak/*.soak.ts"] }], { testTimeout: 3_600_000 });
