//! The engine on the tiny fixture's tokenizer, with scripted logits in place of a model.

#![cfg(test)]

mod absence;
mod answers;
mod calls;
mod constraints;
mod conversations;
mod drafts;
mod endings;
mod expectations;
mod guards;
mod harmony;
mod odds;
mod outside;
mod overflow;
mod prefill;
mod python;
mod reasoning;
mod requests;
mod runnable;
mod sampling;
mod script;
mod syntaxes;
mod turns;
mod warrant;
