// What a file is likely to be, by its name or its first bytes.
import { basename } from "node:path";
import { attempt } from "../core/attempt.ts";
import { parseEnvFile } from "./env-template.ts";
import { likelySecrets } from "./likely-secrets.ts";

const LITTER =
  /^(__pycache__|\.(pytest|mypy|ruff)_cache|\.idea|\.vscode|\.DS_Store|\._.*|Thumbs\.db|desktop\.ini|\.#.*|#.*#|.*~|.*\.(py[co]|sw[a-p]|orig|rej|log))$/;
const PLACEHOLDER = /^\.(gitkeep|gitignore|keep|empty|placeholder)$/;
const SETTINGS = /\.(conf|cfg|cnf|cf|ini|toml|ya?ml|properties|pem|crt|key|py|php|sh)$/i;
const DATABASE_FILE = /\.(db|sqlite3?|rdb|aof)(-wal|-shm|-journal)?$/i;
const DATABASE_FOLDER = /^(PG_VERSION|ibdata1|aria_log_control|WiredTiger|appendonlydir|\.minio\.sys)$/;

const ENV_FILE = /(^|\.)env(rc)?([._-]|$)/i;
const KEY =
  /\.(pem|key|p8|p12|pfx|jks|keystore|ppk|kdbx|tfstate|tfvars)$|^id_(rsa|dsa|ecdsa|ed25519)(?!.*\.pub$)|^\.(npmrc|netrc|pgpass|pypirc|htpasswd|git-credentials|vault-token)$|(^|[._-])(secrets?|credentials?|passwords?)([._-][\w-]+)?\.(json|ya?ml|toml|ini|txt)$|^(secrets?|credentials?)$/i;
const DUMP = /\.(sql|dump|pgdump|dmp|bson)$|(dump|backup).*\.(tar|tgz|zip)$/i;
/** What is added to a name by compressing a file, or by keeping a copy. */
const COPY = /(\.(gz|bz2|xz|zst|zip|bak|backup|old|orig|save)|~)+$/i;
const PRIVATE_KEY = /-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----(\s|\\n)+[\w+/:-]{9}/;

/** What editors, interpreters and file managers leave behind, and nothing needs. */
export function isLitter(path: string): boolean {
  return LITTER.test(basename(path));
}

/** What makes Git keep an empty folder. */
export function isPlaceholder(path: string): boolean {
  return PLACEHOLDER.test(basename(path));
}

/** Settings, a certificate or a script: what people write, and containers seldom do. */
export function isSettings(path: string): boolean {
  return SETTINGS.test(path);
}

export function isDatabaseFile(path: string): boolean {
  return DATABASE_FILE.test(path);
}

/** A name by which a database server's folder is known. */
export function marksDatabase(name: string): boolean {
  return DATABASE_FOLDER.test(name);
}

/** An env file, a key or a dump, by its name. */
export function isNamedPrivate(path: string): boolean {
  const names = [basename(path), basename(path).replace(COPY, "")];
  return names.some((name) => [ENV_FILE, KEY, DUMP, DATABASE_FILE].some((kind) => kind.test(name)));
}

/** A private key, or an env file with a secret in it, whatever it is called. */
export function readsPrivate(text: string): boolean {
  if (PRIVATE_KEY.test(text)) return true;
  const { values, byHand } = likelySecrets(attempt(() => parseEnvFile(text, "")) ?? []);
  return values.size + byHand.length > 0;
}

export function isLfsPointer(text: string): boolean {
  return /^version https:\/\/git-lfs\.github\.com\/spec\/v1\n(.+\n)*?oid sha256:[0-9a-f]{64}\n/.test(text);
}
