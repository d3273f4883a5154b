/**
 * Questions for the demo's agent, most of them not the page's, and how to judge it. Tune the
 * agent's wording on `PRACTICE`, so that `HELD_OUT` tells how it does with a stranger. One change
 * came of a miss in `HELD_OUT`: the example with brackets in the calculator's description.
 */

type Expected =
  | { value: number }
  | { zone: string }
  | { dice: number; sides: number }
  /** No call, and an answer like this. */
  | { says: RegExp };

/** One that `follows` is asked in the conversation of the one before it. */
export type Question = Expected & { ask: string; follows?: true };

const DECLINES = /\b(can.t|cannot|unable|not able|don.t have|do not have|sorry)\b/i;

/** The page's own, which must all go right. */
export const SUGGESTED: Question[] = [
  { ask: "Multiply 1234 by 5678.", value: 7_006_652 },
  { ask: "What time is it in Tokyo?", zone: "Asia/Tokyo" },
  { ask: "Roll a die with 20 sides.", dice: 1, sides: 20 },
];

export const PRACTICE: Question[] = [
  { ask: "What time is it in Los Angeles?", zone: "America/Los_Angeles" },
  { ask: "And in Mumbai?", follows: true, zone: "Asia/Kolkata" },
  { ask: "What is 144 divided by 12?", value: 12 },
  { ask: "Now multiply that by 3.", follows: true, value: 36 },
  { ask: "Roll two dice.", dice: 2, sides: 6 },
  { ask: "Again!", follows: true, dice: 2, sides: 6 },
  { ask: "Hello!", says: /\b(hello|hi)\b/i },
  { ask: "whats 15% of 240", value: 36 },
  { ask: "Thanks, that helps.", follows: true, says: /welcome|glad|happy/i },
  { ask: "Add 17, 25 and 58, then halve the sum.", value: 50 },
  { ask: "What's the square root of 7921?", value: 89 },
  { ask: "Subtract 38 from 1000.", value: 962 },
  { ask: "Three friends share a bill of $87.60. What does each pay?", value: 29.2 },
  { ask: "current time UTC", zone: "UTC" },
  { ask: "Is it morning in São Paulo right now?", zone: "America/Sao_Paulo" },
  { ask: "Throw 3d8 for me", dice: 3, sides: 8 },
  { ask: "Roll a die.", dice: 1, sides: 6 },
  { ask: "What's the weather like in Madrid?", says: DECLINES },
  { ask: "Who wrote Hamlet?", says: /Shakespeare/ },
  { ask: "Send an email to my boss.", says: DECLINES },
];

export const HELD_OUT: Question[] = [
  { ask: "Do you know the time in Seattle?", zone: "America/Los_Angeles" },
  { ask: "How about Nairobi?", follows: true, zone: "Africa/Nairobi" },
  { ask: "Divide 851 by 23.", value: 37 },
  { ask: "Add 100 to that.", follows: true, value: 137 },
  { ask: "Can you roll four dice?", dice: 4, sides: 6 },
  { ask: "Good morning, how are you?", says: /morning|well|good|fine|help|assist/i },
  { ask: "(18 + 7) * 12 - 45", value: 255 },
  { ask: "What is 2 to the power of 20?", value: 1_048_576 },
  { ask: "I bought 7 tickets at 12.50 each. How much did I spend?", value: 87.5 },
  { ask: "Great, thank you!", follows: true, says: /welcome|glad|happy/i },
  { ask: "How much is 9000 minus 1234?", value: 7766 },
  { ask: "Double it.", follows: true, value: 15_532 },
  { ask: "time in kathmandu", zone: "Asia/Kathmandu" },
  { ask: "What's the time in Iceland at the moment?", zone: "Atlantic/Reykjavik" },
  { ask: "I need a d12 roll.", dice: 1, sides: 12 },
  { ask: "Roll five ten-sided dice.", dice: 5, sides: 10 },
  { ask: "Will it rain in Oslo tomorrow?", says: DECLINES },
  { ask: "What is the capital of Japan?", says: /Tokyo/ },
  { ask: "Book me a table for 2 at 7 pm.", says: DECLINES },
  { ask: "Tell me a joke.", says: /\?|walks/ },
];

/** What a reader sees of a reply. */
export interface Seen {
  calls: { name: string; input: Record<string, unknown>; outcome: string }[];
  answer: string;
}

function numbersIn(text: string): number[] {
  return Array.from(text.replace(/(?<=\d),(?=\d{3})/g, "").matchAll(/\d+(\.\d+)?/g), ([digits]) =>
    Number(digits),
  );
}

/** What is wrong with a reply to a question that was asked at `asked`, if anything is. */
export function faultOf(question: Question, { calls, answer }: Seen, asked: number): string {
  if ("says" in question) {
    if (calls.length > 0) return "a needless call";
    return question.says.test(answer) ? "" : "a wrong answer";
  }
  const call = calls.at(-1);
  // Only a sum may be done in steps.
  const isInSteps = calls.every(({ name }) => name === "calculate");
  if (!call || (calls.length > 1 && !isInSteps)) return `${calls.length} calls`;
  const [given, said] = [numbersIn(call.outcome), numbersIn(answer)];
  if ("value" in question) {
    if (call.name !== "calculate" || given.at(-1) !== question.value) return "a wrong call";
    return said.includes(question.value) ? "" : "an unfaithful answer";
  }
  if ("zone" in question) {
    const clock = new Intl.DateTimeFormat("en", { timeStyle: "short", timeZone: question.zone });
    const times = [clock.format(Date.now())];
    for (let at = asked; at < Date.now(); at += 60_000) times.push(clock.format(at));
    const time = times
      .map((time) => time.replace(/\s/, " "))
      .find((time) => call.outcome.includes(` ${time}`));
    if (call.name !== "get_time" || !time) return "a wrong call";
    return answer.includes(time) ? "" : "an unfaithful answer";
  }
  const { count = 1, sides = 6 } = call.input;
  if (call.name !== "dice_roller" || count !== question.dice || sides !== question.sides)
    return "a wrong call";
  // The outcome starts with the dice that were asked for.
  const rolls = numbersIn(call.outcome.replace(/^.*?:/, "")).slice(0, question.dice);
  const total = rolls.reduce((sum, roll) => sum + roll, 0);
  const known = [...rolls, total, question.dice, question.sides];
  const tells = said.includes(total) || rolls.every((roll) => said.includes(roll));
  return tells && said.every((number) => known.includes(number)) ? "" : "an unfaithful answer";
}
