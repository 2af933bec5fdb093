import { z } from "zod";
import { VERSION } from "../../core/version.ts";
import { errorSchema } from "../../protocol/checkin.ts";
import type { Access } from "../../protocol/routes/contract.ts";
import type { Route } from "./route.ts";

type Json = Record<string, unknown>;

export function openApiDocument(routes: readonly Route[], publicUrl: string): Json {
  const paths: Record<string, Json> = {};
  for (const route of routes) {
    const path = route.path.replace(/\*$/, ":path").replace(/:(\w+)/g, "{$1}");
    paths[path] = { ...paths[path], [route.method.toLowerCase()]: operation(route, path) };
  }
  const bearer = (description: string): Json => ({ type: "http", scheme: "bearer", description });
  return {
    openapi: "3.1.0",
    info: { title: "tugd hub", version: VERSION },
    servers: [{ url: publicUrl }],
    paths,
    components: {
      schemas: { Error: jsonSchema(errorSchema, "output") },
      securitySchemes: {
        operator: bearer("An operator's token or session. The requirement names the lowest role."),
        node: bearer("A node's vault token."),
        placement: bearer("A placement token."),
        join: bearer("A node's join string."),
      },
    },
  };
}

function operation(route: Route, path: string): Json {
  const body = content(route.bodyShape ?? route.body, "input", route.consumes);
  const reply = content(route.reply, "output", route.produces);
  const inPath = [...path.matchAll(/\{(\w+)\}/g)].map(([, name]) => ({
    name,
    in: "path",
    required: true,
    schema: { type: "string" },
  }));
  return {
    summary: route.summary,
    security: security(route.access),
    parameters: [...inPath, ...queryParameters(route.query)],
    ...(body && { requestBody: { required: true, content: body } }),
    responses: {
      ...(route.stream
        ? { "101": { description: "A WebSocket" } }
        : { [reply ? "200" : "204"]: { description: "Done", ...(reply && { content: reply }) } }),
      default: {
        description: "Refused",
        content: { "application/json": { schema: { $ref: "#/components/schemas/Error" } } },
      },
    },
  };
}

function security({ role, node, placement, join }: Access): Json[] {
  return [
    role && { operator: [role] },
    node && { node: [] },
    placement && { placement: [] },
    join && { join: [] },
  ].filter((way) => way !== undefined);
}

function queryParameters(query: z.ZodType | undefined): Json[] {
  const { properties = {}, required = [] } = query ? jsonSchema(query, "input") : {};
  return Object.entries(properties).map(([name, schema]) => ({
    name,
    in: "query",
    required: required.includes(name),
    schema,
  }));
}

function content(
  schema: z.ZodType | undefined,
  io: "input" | "output",
  mediaType: string | undefined,
): Json | undefined {
  if (schema) return { "application/json": { schema: jsonSchema(schema, io) } };
  return mediaType ? { [mediaType]: {} } : undefined;
}

function jsonSchema(schema: z.ZodType, io: "input" | "output"): z.core.JSONSchema.JSONSchema {
  const { $schema: _, ...rest } = z.toJSONSchema(schema, { io, unrepresentable: "any" });
  return rest;
}
