//! As unit tests, these would have every kernel compiled a second time, which takes minutes.

#![cfg(test)]

mod formats;
mod functions;
