import { runOf } from "../../vitest.config.ts";

export default runOf([{ include: ["test/formats/make-sample.ts"] }]);
