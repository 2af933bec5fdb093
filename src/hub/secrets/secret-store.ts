import type { NewEvent } from "../store/transaction.ts";

export const VERSIONS_KEPT = 100;

export interface SecretRef {
  readonly envId: string;
  readonly path: string;
}

export type Fields = Readonly<Record<string, unknown>>;

export interface SecretVersion {
  readonly version: number;
  /** Absent when this version was deleted. */
  readonly fields: Fields | undefined;
  readonly createdAt: number;
}

/** Versioned secrets, as an operator changes them. Each change goes in the event log. */
export interface SecretStore {
  paths(envId: string): Promise<string[]>;
  /** The latest version, unless one is named. */
  read(ref: SecretRef, version?: number): Promise<SecretVersion | undefined>;
  /** Stores `version`, if the one before it is still the latest. */
  write(ref: SecretRef, version: number, fields: Fields, event: NewEvent): Promise<boolean>;
  /** One version is only hidden. All are erased. */
  delete(ref: SecretRef, version: number | "all", event: NewEvent): Promise<void>;
  /** Shows a deleted version again, unless it has been erased since. */
  undelete(ref: SecretRef, version: number, event: NewEvent): Promise<boolean>;
}
