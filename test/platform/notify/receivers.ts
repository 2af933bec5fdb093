import { once } from "node:events";
import { createServer } from "node:http";
import { buffer, text } from "node:stream/consumers";
import PostalMime from "postal-mime";
import { SMTPServer } from "smtp-server";

export type Receiver = Awaited<ReturnType<typeof startReceiver>>;

/** Stands in for a service on loopback. It gives `answer`, or while that is null, none. */
export async function startReceiver() {
  const requests = [];
  const server = createServer(async (request, response) => {
    const body = await text(request);
    requests.push({ url: request.url, headers: request.headers, body, json: JSON.parse(body) });
    const { answer } = receiver;
    if (answer) response.writeHead(answer.status, answer.headers).end(answer.body ?? `No such path: ${request.url}`);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const receiver = {
    url: `http://127.0.0.1:${server.address().port}`,
    requests,
    answer: { status: 200 } as { status: number; headers?: Record<string, string>; body?: string } | null,
    /** Of webhooks: every item so far. */
    items: () => requests.flatMap(({ json }) => json.data.items),
    close: () => new Promise((resolve) => server.close(resolve).closeAllConnections()),
  };
  return receiver;
}

/** A real SMTP server on loopback, which takes the password `p@ss`. */
export async function startMailServer(options = {}) {
  const mails = [];
  const server = new SMTPServer({
    disabledCommands: ["STARTTLS"],
    allowInsecureAuth: true,
    disableReverseLookup: true,
    onAuth: ({ username, password }, _session, done) =>
      password === "p@ss" ? done(null, { user: username }) : done(new Error(`${password} is wrong`)),
    async onData(stream, { envelope }, done) {
      const recipients = envelope.rcptTo.map(({ address }) => address);
      mails.push({ recipients, ...(await PostalMime.parse(await buffer(stream))) });
      done();
    },
    ...options,
  });
  server.on("error", () => undefined);
  await once(server.listen(0, "127.0.0.1"), "listening");
  const host = `127.0.0.1:${server.server.address().port}`;
  return { host, mails, close: () => new Promise((resolve) => server.close(resolve)) };
}
