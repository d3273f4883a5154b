//! Pictures on their way to a model.
//!
//! A [`Picture`] has a size, which is known at once, and rows of 8-bit RGB, which may take work.
//! So a request's tokens can be counted, and a known picture found by its digest, without decoding.
//! [`resize`] takes the rows one at a time, so it never holds a copy of a large photo.
//!
//! Only [`ImageFile`] refers to the decoders. That keeps them out of what a page downloads, where
//! the browser decodes.

mod file;
mod picture;
mod resize;

pub use file::ImageFile;
pub use picture::{Picture, Pixels, Size, digest_of_pixels, on_white};
pub use resize::{Filter, resize};
