import { bundles } from "./bundles.ts";
import { engine } from "./engine.ts";
import { joins } from "./joins.ts";
import { plans } from "./plans.ts";
import { replies } from "./replies.ts";
import { templates } from "./templates.ts";
import { terraform } from "./terraform.ts";

export const fuzzers = [...bundles, ...templates, ...joins, ...replies, ...engine, ...plans, ...terraform];
