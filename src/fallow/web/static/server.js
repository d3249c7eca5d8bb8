// Calls to the REST API.

/** The server did not answer, or no longer knows this browser's key. */
export class Lost extends Error {}
export class SignedOut extends Lost {}

const PATIENCE_MS = 8000;
const LONG_PATIENCE_MS = 120000;
let key = "";

export function useKey(sessionKey) {
  key = sessionKey;
}

/** As a tag: path`/campaigns/${name}`, where each value stays one segment. */
export const path = (parts, ...values) => String.raw({ raw: parts }, ...values.map(encodeURIComponent));

/** Empty values are left out, and a list repeats its name. */
export function query(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value].flat().map((item) => [name, item]));
  const text = String(new URLSearchParams(pairs.filter(([, value]) => value)));
  return text && `?${text}`;
}

async function call(address, { as = "json", isSlow = false, headers, ...options }) {
  let reply, content;
  try {
    reply = await fetch(`/api${address}`, {
      ...options,
      headers: { Authorization: `Bearer ${key}`, ...headers },
      signal: AbortSignal.timeout(isSlow ? LONG_PATIENCE_MS : PATIENCE_MS),
    });
    content = await (reply.ok ? reply[as]() : reply.text());
  } catch {
    throw new Lost("The server does not answer.");
  }
  if (reply.status === 401) throw new SignedOut("The server no longer knows this window.");
  if (!reply.ok) throw new Error(content.startsWith("{") ? JSON.parse(content).message : content);
  return content;
}

/** What other dashboards were told a moment ago will do. */
export const look = (address) => call(address, { headers: { "Cache-Control": "max-stale" } });
export const get = (address, as = "json") => call(address, { as, isSlow: true });

export function send(method, address, body) {
  const headers = { "Content-Type": "application/json" };
  return call(address, { method, headers, body: body && JSON.stringify(body), isSlow: true });
}
