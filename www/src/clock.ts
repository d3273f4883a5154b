/** The time at a place: a city, a region, a country or a time zone. */

import type { City } from "./cities.js";

/** Names that people use and the table of cities lacks, or gives to a smaller place. */
const ALIASES = new Map([
  ["la", "los angeles"],
  ["nyc", "new york"],
  ["new york city", "new york"],
  ["washington", "washington dc"],
  ["bangalore", "bengaluru"],
  ["bombay", "mumbai"],
  ["uk", "united kingdom"],
  ["england", "united kingdom"],
  ["scotland", "edinburgh"],
  ["wales", "cardiff"],
  ["us", "united states of america"],
  ["usa", "united states of america"],
  ["united states", "united states of america"],
]);
/** People say "EST" all year round, and a browser takes it for winter time or refuses it. */
const ZONES: [RegExp, string][] = [
  [/^(e[sd]?t|eastern)\b/, "America/New_York"],
  [/^(c[sd]?t|central)\b/, "America/Chicago"],
  [/^(m[sd]?t|mountain)\b/, "America/Denver"],
  [/^(p[sd]?t|pacific)\b/, "America/Los_Angeles"],
  [/^(ces?t)\b/, "Europe/Paris"],
  [/^(bst)\b/, "Europe/London"],
];

/** With no case, accents or full stops. */
function plain(name: string): string {
  return name
    .normalize("NFD")
    .replace(/[\p{M}.]/gu, "")
    .replace(/[\s_,-]+/g, " ")
    .trim()
    .toLowerCase();
}

function asZone(name: string): string | undefined {
  try {
    return new Intl.DateTimeFormat("en", { timeZone: name }).resolvedOptions().timeZone;
  } catch {
    return undefined;
  }
}

/** A place's zone, and its full name, which shows a reader which of several was taken. */
async function find(place: string): Promise<[zone: string, name: string]> {
  const local = Intl.DateTimeFormat().resolvedOptions().timeZone;
  // What a model writes when the question names no place.
  if (
    /^(|here|now|today|unknown|(local|current|my|your)( time| location| city)?)$/.test(plain(place))
  )
    return [local, `your time zone (${local})`];
  const [, sign, hours = "", minutes = "00"] =
    /^(?:UTC|GMT) ?([+-])(\d\d?)(?::?(\d\d))?$/i.exec(place) ?? [];
  const offset = sign && asZone(`${sign}${hours.padStart(2, "0")}:${minutes}`);
  if (offset) return [offset, place];

  const [first = "", ...within] = place
    .split(",")
    .map((part) => ALIASES.get(plain(part)) ?? plain(part));
  const short = first.replace(/( standard| daylight)?( time)?( zone)?$/, "");
  const [, named] = ZONES.find(([pattern]) => pattern.exec(short)?.[0] === short) ?? [];
  if (named) return [named, `${place} (${named})`];

  const { CITIES } = await import("./cities.js");
  const isIn = ([, ...areas]: City, area: string): boolean =>
    areas.some((name) => plain(name) === area);
  // The most populous comes first, so Mexico is the country and not a town in Missouri.
  const whole = plain(place);
  const city =
    CITIES.find(
      (city) =>
        (plain(city[0]) === first || isIn(city, first)) && within.every((area) => isIn(city, area)),
    ) ??
    CITIES.find(([name, ...areas]) =>
      ["", ...areas].some((area) => plain(`${name} ${area}`) === whole),
    );
  if (city) return [city[4], `${city[0]}, ${city[2]}`];
  const zone =
    asZone(place) ??
    Intl.supportedValuesOf("timeZone").find((zone) => plain(zone).endsWith(`/${whole}`));
  if (zone) return [zone, place];
  throw new Error(`the clock knows no place called "${place}"`);
}

export async function timeIn(place: string, now = new Date()): Promise<string> {
  const [timeZone, name] = await find(place.trim());
  const time = now.toLocaleTimeString("en", { timeStyle: "short", timeZone }).replace(/\s/, " ");
  return `It is ${time} on ${now.toLocaleDateString("en", { dateStyle: "full", timeZone })} in ${name}.`;
}
