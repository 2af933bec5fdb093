import { backups } from "./backups.ts";
import { bundles } from "./bundles.ts";
import { compose } from "./compose.ts";
import { config } from "./config.ts";
import { engine } from "./engine.ts";
import { joins } from "./joins.ts";
import { plans } from "./plans.ts";
import { replies } from "./replies.ts";
import { requests } from "./requests.ts";
import { templates } from "./templates.ts";
import { terraform } from "./terraform.ts";

export const fuzzers = [
  ...bundles,
  ...templates,
  ...compose,
  ...config,
  ...joins,
  ...replies,
  ...engine,
  ...plans,
  ...terraform,
  requests,
  backups,
];
