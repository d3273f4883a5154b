/** How much memory a page can count on. Browsers round the device's down, and hide a GPU's. */

const GIB = 2 ** 30;
/** Wasm's 4 GiB, less the kernels' scratch space and the gaps between allocations. */
const CPU_LIMIT = 3.75 * GIB;

interface Device {
  deviceMemory?: number;
  userAgent?: string;
}

export function pageMemory(isCpu: boolean): number {
  const device = (globalThis as { navigator?: Device }).navigator ?? {};
  // The system and other tabs need the other half. Phones end a tab long before memory runs out.
  const isPhone = /Mobi|Android/.test(device.userAgent ?? "");
  const share = (device.deviceMemory ?? (isPhone ? 4 : 8)) * GIB * (isPhone ? 0.3 : 0.5);
  return Math.floor(isCpu ? Math.min(share, CPU_LIMIT) : share);
}
