/** How a token is shown. Its bytes need not be whole characters, nor visible ones. */

/** Over a text of one letter for each byte: a character of UTF-8, or else a stray byte. */
const CHARACTER =
  /[^\x80-\xff]|[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}|(.)/gs;
const END = "‹end›";

function hex(number = 0): string {
  return number.toString(16).toUpperCase();
}

/** Such as the joiner between the parts of an emoji. */
function nameInvisible(text: string): string {
  return text.replace(
    /\p{Default_Ignorable_Code_Point}/gu,
    (one) => `‹U+${hex(one.codePointAt(0))}›`,
  );
}

export function newDecoder(): TextDecoder {
  return new TextDecoder("utf-8", { ignoreBOM: true });
}

/** A token's text, with the bytes of any part of a character in hexadecimal. */
function withStrayBytes(bytes: readonly number[]): string {
  const text = String.fromCharCode(...bytes).replace(CHARACTER, (whole, stray?: string) =>
    stray
      ? `‹${hex(stray.charCodeAt(0))}›`
      : newDecoder().decode(Uint8Array.from(whole, (byte) => byte.charCodeAt(0))),
  );
  return nameInvisible(text) || END;
}

/** A token on its own, with its blanks made visible. */
export function spell(bytes: readonly number[]): string {
  return withStrayBytes(bytes).replaceAll(" ", "·").replaceAll("\n", "↵").replaceAll("\t", "→");
}

/** A token in a reply. The one that completes a character shows all of it. */
export function spellNext(bytes: readonly number[], decoder: TextDecoder): string {
  const text = decoder.decode(Uint8Array.from(bytes), { stream: true });
  return text.trim() ? nameInvisible(text) : withStrayBytes(bytes);
}
