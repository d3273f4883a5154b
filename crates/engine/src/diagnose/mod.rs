//! Reports on a model, and on where its numbers go wrong.

pub(crate) mod inspect;
pub(crate) mod trace;
