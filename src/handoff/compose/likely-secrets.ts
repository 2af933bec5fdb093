import type { ComposeModel } from "../../node/stack/prepare/render/compose-model.ts";

const SECRET_NAME = /PASS|PWD|SECRET|TOKEN|KEY|CREDENTIAL|AUTH|SALT|PEPPER|DSN|PRIVATE/i;
const URL_PASSWORD = /:\/\/[^/:@\s]*:([^@\s]+)@/;
/** Masking every `true` and `prod` would make logs useless, so a short value counts only by its name. */
const MIN_LENGTH = 8;
const SETTING = /^(true|false|yes|no|on|off|\d)?$/i;

/**
 * The values to mask in logs and reports, by a name of their own. Nothing says which of a hand-started project's
 * values are secret, so each is taken for one unless it is short or is a name that tugd has to show anyway.
 */
export function likelySecrets(
  model: ComposeModel,
  further: Readonly<Record<string, string>>,
  shown: readonly string[],
): Record<string, string> {
  const variables = Object.entries(model.services).flatMap(([service, { environment = {} }]) =>
    Object.entries(environment).map(([name, value]) => ({ key: `${service}.${name}`, name, value: value ?? "" })),
  );
  const others = Object.entries(further).map(([name, value]) => ({ key: name, name, value }));
  const entries = [...variables, ...others].flatMap(({ key, name, value }) => {
    const isShown = shown.some((text) => text.includes(value));
    const secret = SECRET_NAME.test(name) ? !SETTING.test(value) : value.length >= MIN_LENGTH && !isShown;
    const password = URL_PASSWORD.exec(value)?.[1];
    return [...(secret ? [[key, value]] : []), ...(password ? [[`${key}.password`, password]] : [])];
  });
  return Object.fromEntries(entries);
}
