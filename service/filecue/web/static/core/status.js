// The service and its triggers. Every view needs a little of this, and with many triggers it is the dearest request.

import { get } from "./api.js";

let last = null;
let skew = 0;

/** `maxAge` is in milliseconds. */
export async function status(maxAge = 10_000) {
  if (!last || performance.now() - last.time >= maxAge) {
    const reply = await get("triggers");
    last = { reply, time: performance.now() };
    skew = Date.parse(reply.service.now) - Date.now();
  }
  return last.reply;
}

export function forgetStatus() {
  last = null;
}

/** By the service's clock. */
export const now = () => Date.now() + skew;
