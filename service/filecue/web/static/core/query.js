// Percent-encoding that keeps a name's raw bytes, which URLSearchParams would replace.

import { RAW_BYTE, isRawByte } from "./text.js";

const ONE_CHARACTER = /%[cd][\da-f]%[89ab][\da-f]|%e[\da-f](?:%[89ab][\da-f]){2}|%f[0-4](?:%[89ab][\da-f]){3}|%[\da-f]{2}/gi;

export const encode = (text) =>
  Array.from(String(text), (character) => {
    const code = character.codePointAt(0);
    if (isRawByte(code)) return `%${(code - RAW_BYTE).toString(16).toUpperCase()}`;
    return encodeURIComponent(character.replace(/\p{Cs}/u, "\ufffd"));
  }).join("");

export const decode = (text) =>
  text.replace(ONE_CHARACTER, (bytes) => {
    try {
      return decodeURIComponent(bytes);
    } catch {
      return bytes.replace(/%(..)/g, (_, byte) => String.fromCharCode(RAW_BYTE + parseInt(byte, 16)));
    }
  });

/** With its "?". Empty values are left out. */
export function toQuery(parameters) {
  const pairs = Object.entries(parameters).filter(([, value]) => value);
  return pairs.length ? `?${pairs.map(([key, value]) => `${key}=${encode(value)}`).join("&")}` : "";
}

export const fromQuery = (query) =>
  Object.fromEntries(Array.from(query.matchAll(/(?:^|&)(\w+)=([^&]*)/g), ([, key, value]) => [key, decode(value)]));
