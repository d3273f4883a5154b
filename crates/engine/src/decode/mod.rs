//! From a prompt to tokens: the steps, what is guessed ahead, and the guards that end a reply.

pub(crate) mod channels;
pub(crate) mod choice;
pub(crate) mod draft;
pub(crate) mod earlier_text;
pub(crate) mod escape;
pub(crate) mod generation;
pub(crate) mod loops;
pub(crate) mod pick;
pub(crate) mod probation;
pub(crate) mod run_ahead;
pub(crate) mod shortlists;
pub(crate) mod step;
pub(crate) mod verify;
pub(crate) mod warrant;
pub(crate) mod withdraw;
