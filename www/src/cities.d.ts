/** `www/build/libraries.ts` puts this module in the site. */

/** `code` is a US state's, or else the country's. */
export type City = [name: string, region: string, country: string, code: string, zone: string];

/** The most populous first. */
export const CITIES: City[];
