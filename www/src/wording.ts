/** The package's messages advise a programmer. A visitor gets the same cause, and advice to act on. */

const BY_HAND = "download its GGUF file yourself and drop that on this page";

const ADVICE: [RegExp, string][] = [
  [/download the model yourself and pass it as Files/, BY_HAND],
  [/on the hub, and pass your `token`/, `on Hugging Face, then ${BY_HAND}`],
  [/pass a `token` that may read it, or start .*/, `check its name, or ${BY_HAND}`],
  [/, or pass a `token`, which has a higher limit/, ""],
  [/(?<=check the Hugging Face id) and the revision/, ""],
  [/ \(pass a local file as a File\)/, ""],
  [/(?<=or of a folder), or Files/, ", or a GGUF file from this device"],
  [/Name one with `load`'s option `mmproj`/, "Choose the model's file and its mmproj together"],
  [/,( or)? a shorter context/, ""],
  [/, or load the model with a larger context \(up to \d+\)/, ""],
  [/(use )?the cpu back end/, "$1CPU, which is under Model"],
  [/Use `embed`, or a .*/, "Choose a model that chats"],
  [/(?<=Use an instruct model), or a raw prompt/, ""],
  [/the model was disposed: `load` it again/, "the model was unloaded"],
];

export function inPageWords(message: string): string {
  return ADVICE.reduce((text, [pattern, advice]) => text.replace(pattern, advice), message);
}
