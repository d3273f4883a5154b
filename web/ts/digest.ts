/** A hash, in hexadecimal. */
export async function digest(algorithm: string, data: Blob): Promise<string> {
  const hash = new Uint8Array(await crypto.subtle.digest(algorithm, await data.arrayBuffer()));
  return Array.from(hash, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
