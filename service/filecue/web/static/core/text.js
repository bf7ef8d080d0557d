// Characters that would hide, or disguise their neighbours, are written as marks: ‹U+202E›, or ‹0xFF› for a raw byte.

const HIDDEN = /([\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}])/gu;
const HIDDEN_IN_LINES = /((?![\n\t])[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}])/gu;
// Past this many, marks are plain text: binary output would make a node of every byte.
const MOST_STYLED = 2000;

/** The API writes a byte that is no UTF-8 as this plus the byte. */
export const RAW_BYTE = 0xdc00;

export const isRawByte = (code) => code >= RAW_BYTE + 0x80 && code <= RAW_BYTE + 0xff;

function mark(character) {
  const code = character.codePointAt(0);
  const hex = (number) => number.toString(16).toUpperCase();
  return isRawByte(code) ? `‹0x${hex(code - RAW_BYTE)}›` : `‹U+${hex(code).padStart(4, "0")}›`;
}

/** For attributes and fields. */
export const marked = (text) => text.replace(HIDDEN, mark);

/** So that a name which was copied from the page can be searched for. */
export const unmarked = (text) =>
  text.replace(/‹(?:0x([89A-F][\dA-F])|U\+([\dA-F]{4,5}))›/g, (_, byte, code) =>
    String.fromCodePoint(byte ? RAW_BYTE + parseInt(byte, 16) : parseInt(code, 16)),
  );

export function textNodes(text, { lines = false } = {}) {
  const hidden = lines ? HIDDEN_IN_LINES : HIDDEN;
  const plain = lines ? text.replaceAll("\r\n", "\n") : text;
  const pieces = plain.split(hidden, 2 * MOST_STYLED + 2);
  if (pieces.length > 2 * MOST_STYLED + 1) return [new Text(plain.replace(hidden, mark))];
  return pieces.flatMap((piece, index) => {
    if (index % 2 === 0) return piece ? new Text(piece) : [];
    return Object.assign(document.createElement("span"), { className: "mark", textContent: mark(piece) });
  });
}
