//! All that can be checked without a Mac.

mod flights;
mod loading;
mod msl;
mod stand_in;
mod variants;
