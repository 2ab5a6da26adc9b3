// Requests to the server. Paths are relative, so that the page also works below a proxy's prefix.

const TOKEN_KEY = "fnserver.token";

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;

export const setToken = (token) => sessionStorage.setItem(TOKEN_KEY, token);

export function request(path, options = {}) {
  const headers = { ...options.headers };
  if (hasToken()) headers.Authorization = `Bearer ${sessionStorage.getItem(TOKEN_KEY)}`;
  return fetch(path, { ...options, headers, cache: "no-store" });
}

export async function get(path, query = {}) {
  const reply = await request(`v2/${path}?${new URLSearchParams(query)}`, {
    headers: { Accept: "application/json" },
    signal: AbortSignal.timeout(10000),
  });
  if (reply.ok) return reply.json();
  const { message } = await reply.json().catch(() => ({}));
  throw new Refusal(reply.status, message ?? `The server answered ${reply.status}`);
}

// At least `limit` items of a list, if it has that many.
export async function list(path, query, limit) {
  const items = [];
  let cursor = "";
  do {
    const page = await get(path, { ...query, per_page: 100, cursor });
    items.push(...page.items);
    cursor = page.next_cursor;
  } while (cursor && items.length < limit);
  return items;
}
