import { backoffMs } from "../../core/duration.ts";
import { isFailure } from "../../core/failure.ts";
import { acceptInvite } from "../../node/agent/accept-invite.ts";
import { systemClock } from "../../platform/clock.ts";
import { systemDisk } from "../../platform/disk.ts";
import { type Admission, decodeInvitation, type InviteClaim } from "../../protocol/invites.ts";
import { inviteApi } from "../../protocol/routes/invites.ts";
import { commandLog } from "../command.ts";
import { hidden, hubServer, withAccess } from "../operator/connect.ts";

const TRIES = 4;

export async function askToJoin(text: string, stateDir: string): Promise<Admission> {
  const invitation = decodeInvitation(text);
  const { hub, insecure_http, secret } = invitation;
  const access = { url: hub.url, token: hidden(secret), server: await hubServer({}, { ca: hub.ca, insecure_http }) };
  // With the same key each time, so that a reply which was lost does not make two nodes of this host.
  const ask = async (body: InviteClaim, attempt = 1): Promise<Admission> => {
    try {
      return await withAccess(access, (client) => client.call(inviteApi.claim, { body }));
    } catch (error) {
      if (attempt === TRIES || !isFailure(error) || !error.temporary) throw error;
      await systemClock.sleep(backoffMs(attempt, { firstMs: 1000, capMs: 8000 }, Math.random));
      return ask(body, attempt + 1);
    }
  };
  return acceptInvite({ disk: systemDisk, stateDir, log: commandLog() }, invitation, ask);
}
