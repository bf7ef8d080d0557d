// Requests to the API. URLs are relative, so that the page works behind a path prefix.

import { toQuery } from "./query.js";

const READ_TIMEOUT_MS = 10_000;

export class ApiError extends Error {
  /** `status` is 0 if there was no answer. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  get isOutage() {
    return this.status === 0 || this.status >= 500;
  }
}

async function request(method, path, query = {}, headers = {}) {
  let response, text;
  try {
    response = await fetch(`api/v1/${path}${toQuery(query)}`, {
      method,
      headers: { "X-Requested-With": "filecue", ...headers },
      signal: method === "GET" ? AbortSignal.timeout(READ_TIMEOUT_MS) : null,
    });
    text = await response.text();
  } catch {
    throw new ApiError(0, "The service can’t be reached.");
  }
  if (response.status === 204) return null;
  let reply;
  try {
    reply = JSON.parse(text);
  } catch {
    // A proxy's page, or a crash.
    throw new ApiError(response.ok ? 0 : response.status, `The service gave no usable answer (HTTP ${response.status}).`);
  }
  if (!response.ok) throw new ApiError(response.status, reply?.error ?? `HTTP ${response.status}`);
  return reply;
}

export const get = (path, query) => request("GET", path, query);
export const post = (path, query) => request("POST", path, query);
export const signOut = () => request("DELETE", "session");

export async function signIn(token) {
  // A header holds bytes, one to a character.
  const bytes = Array.from(new TextEncoder().encode(token), (byte) => String.fromCharCode(byte)).join("");
  try {
    await request("POST", "session", {}, { Authorization: `Bearer ${bytes}` });
  } catch (error) {
    throw error.status === 401 ? new ApiError(401, "That is not this service’s token.") : error;
  }
}
