/** A real OpenBao or Vault, in place of the built-in store. */
export interface OutsideVault {
  readonly addr: string;
  readonly mount: string;
  readonly kvMount: string;
  readonly namespace?: string | undefined;
  readonly caPem?: string | undefined;
  readonly clusterAddrs: readonly string[];
}

export interface TokenLife {
  readonly ttlS: number;
  readonly maxTtlS: number;
}

export interface VaultSettings {
  readonly outside?: OutsideVault | undefined;
  /** Encrypts the hub's keys. With SQLite it defaults to a file that the hub makes in its data folder. */
  readonly masterKeyFile?: string | undefined;
  /** Of the built-in store's tokens. */
  readonly tokenLife?: TokenLife | undefined;
}

export const DEFAULT_MOUNT = "jwt-tenancy";
export const DEFAULT_KV_MOUNT = "secret";
export const DEFAULT_TOKEN_LIFE: TokenLife = { ttlS: 3600, maxTtlS: 86_400 };
/** Vault's own default limit. */
export const MAX_TOKEN_LIFE_S = 32 * 86_400;
