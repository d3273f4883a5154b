#![no_main]

use tokenrail_grammar::Grammar;
use tokenrail_grammar_fuzz::walk;

libfuzzer_sys::fuzz_target!(|source: &str| {
    walk(Grammar::lark(source).ok(), source);
});
