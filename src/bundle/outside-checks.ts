// `verify`: pages that a stack's own services must serve for it to count as healthy.
import { z } from "zod";
import { yamlNumber } from "../platform/yaml-file.ts";

const MAX_CHECKS = 20;
/** It goes into a request line as it is, so it can hold no space or line break, and names no host. */
const PATH = /^\/(?!\/)[!-~]{0,2000}$/;

const whole = (least: number, most: number, what: string): z.ZodType<number> => {
  const expected = `expected ${what} from ${least} to ${most}`;
  return yamlNumber(z.number(expected).int(expected).min(least, expected).max(most, expected));
};

const outsideCheckSchema = z.strictObject({
  service: z.string().min(1),
  /** In the container, whether or not it is published. */
  port: whole(1, 65_535, "the container's own port, a number").default(80),
  path: z
    .string()
    .regex(PATH, "expected a path such as /health, with no host, and with %20 and the like for other than ASCII")
    .default("/"),
  /** Without it, any status below 400 passes. */
  status: whole(200, 599, "an HTTP status").optional(),
});
export type OutsideCheck = z.output<typeof outsideCheckSchema>;

export const outsideChecksSchema = z
  .array(outsideCheckSchema, "expected a list, such as [{service: web, port: 80, path: /health}]")
  .max(MAX_CHECKS, `at most ${MAX_CHECKS} checks are allowed`);
