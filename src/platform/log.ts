import { fstatSync } from "node:fs";
import pino from "pino";
import type { Redactor } from "../core/redactor.ts";
import { printable } from "../core/text.ts";

export type LogLevel = "debug" | "info" | "warn" | "error";
export type LogFields = Readonly<Record<string, string | number | boolean | null | undefined>>;
export type Log = Readonly<Record<LogLevel, (message: string, fields?: LogFields) => void>>;

export interface LogOptions {
  readonly redactor: Redactor;
  /** Services write JSON unless a person is watching; other commands always write lines. */
  readonly format: "json" | "lines";
  readonly level?: LogLevel;
  readonly write?: (line: string) => void;
}

const JOURNAL_PRIORITY: Record<LogLevel, number> = { debug: 7, info: 6, warn: 4, error: 3 };
const LINE_PREFIX: Record<LogLevel, string> = { debug: "", info: "", warn: "warning: ", error: "error: " };

export function logFrom(emit: (level: LogLevel, message: string, fields: LogFields) => void): Log {
  return {
    debug: (message, fields = {}) => emit("debug", message, fields),
    info: (message, fields = {}) => emit("info", message, fields),
    warn: (message, fields = {}) => emit("warn", message, fields),
    error: (message, fields = {}) => emit("error", message, fields),
  };
}

export const silentLog: Log = logFrom(() => undefined);

/** A log on stderr. Every message and text field passes the redactor. */
export function createLog({
  redactor,
  format,
  level,
  write = (line) => void process.stderr.write(line),
}: LogOptions): Log {
  const threshold = JOURNAL_PRIORITY[level ?? (process.env.TUGD_DEBUG ? "debug" : "info")];
  const emit = format === "json" ? jsonEmitter(write) : lineEmitter(write);
  return logFrom((at, message, fields) => {
    if (JOURNAL_PRIORITY[at] > threshold) return;
    const safe = Object.entries(fields).map(([key, value]) => [
      key,
      typeof value === "string" && key !== "stack" ? redactor.redact(value) : value,
    ]);
    emit(at, redactor.redact(message), Object.fromEntries(safe));
  });
}

type Emitter = (level: LogLevel, message: string, fields: LogFields) => void;

/** The variable alone is not enough: whatever a service starts inherits it, with any stderr. */
function stderrIsJournal(): boolean {
  if (!process.env.JOURNAL_STREAM) return false;
  const { dev, ino } = fstatSync(2, { bigint: true });
  return process.env.JOURNAL_STREAM === `${dev}:${ino}`;
}

function jsonEmitter(write: (line: string) => void): Emitter {
  const toJournal = stderrIsJournal();
  let prefix = "";
  const logger = pino(
    {
      level: "debug",
      base: null,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (level) => ({ level }) },
    },
    { write: (line) => write(prefix + line) },
  );
  return (level, message, fields) => {
    // The journal takes a line's priority from this prefix, and strips it.
    prefix = toJournal ? `<${JOURNAL_PRIORITY[level]}>` : "";
    logger[level](fields, "%s", message);
  };
}

function lineEmitter(write: (line: string) => void): Emitter {
  return (level, message, { stack }) =>
    write(`${printable(`${LINE_PREFIX[level]}${stack ? `${stack}: ` : ""}${message}`)}\n`);
}
