//! Images: from a message's parts to the embeddings that the model reads.
//!
//! A request's parts are first made to name its pictures (`parts`). The prompt gets each one's text,
//! whose stand-in tokens are then repeated for each embedding (`spelling`). Pictures that are alike
//! become one `Image` (`album`), which the encoder takes a `view` at a time (`encode`).

pub(crate) mod album;
pub(crate) mod encode;
pub(crate) mod parts;
pub(crate) mod spelling;
mod view;
