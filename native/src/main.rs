//! A language-model runtime whose tool calls and structured output always parse.

fn main() {}
