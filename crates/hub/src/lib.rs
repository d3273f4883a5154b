//! The rules of getting a model: what its name means, which files it needs, when a request is tried
//! again, and which commit is pinned.
//!
//! Nothing here does I/O, so the binary and the npm package both use it. Each parses URLs with its
//! own platform's library, and hands them over in normal form with no query.

#![forbid(unsafe_code)]

mod choice;
mod entry;
mod listing;
mod mmproj;
mod name;
mod retry;
mod urls;

pub use choice::{first_part, gguf_tags, pick_gguf};
pub use entry::{ADAPTER_CONFIG, CONFIG, Entry};
pub use listing::{Listed, Page};
pub use mmproj::{is_mmproj, pick_mmproj};
pub use name::{DEFAULT_ENDPOINT, Link, Repo};
pub use retry::pause_before_retry;
pub use urls::{Commit, encode_path, listing_url, pinned_url};
