/** `www/build/libraries.ts` puts this module in the site. */

export * from "marked";
