//! All that can be checked without a Mac.

mod msl;
mod stand_in;
mod variants;
