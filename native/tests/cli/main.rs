//! Holds the binary to transformers, llama.cpp and Python's checkers, and tries it as a user would.
//!
//! The tiny models of `tests/fixtures` need nothing else. Other tests need these variables, and
//! without one they say that they are skipped, or fail if `CI` is set:
//!
//! - `TOKENRAIL_TEST_MODEL`: a folder that holds SmolLM2-135M-Instruct
//! - `TOKENRAIL_TEST_ENCODER`: one that holds all-MiniLM-L6-v2
//! - `TOKENRAIL_TEST_GRANITE`, `TOKENRAIL_TEST_SMOLLM3` and `TOKENRAIL_TEST_VISION`: those of the
//!   slow tests' models
//! - `TOKENRAIL_TEST_BINARY`: a build of `tokenrail`, to run that model with
//! - `TOKENRAIL_TEST_PYTHON`: an interpreter that has `tests/requirements.txt`
//! - `TOKENRAIL_TEST_LLAMA`: a folder of llama.cpp's programs
//! - `TOKENRAIL_TEST_DATA`: the folder of outside data sets

#![cfg(test)]

mod adapters;
mod ahead;
mod chat;
mod convert;
#[cfg(feature = "cuda")]
mod cuda;
mod damage;
mod declared;
mod devices;
mod diagnosis;
mod download;
mod draft_bits;
mod drafter;
mod embeddings;
mod engines;
mod errors;
mod families;
mod images;
mod inspect;
mod logits;
mod measuring;
mod mending;
mod mock_server;
mod mtp;
mod other_commands;
mod outliers;
mod packed;
mod pauses;
mod prefixes;
mod real_model;
mod records;
mod recurrent;
mod retrieval;
mod room;
mod run;
mod sharing;
mod soak;
mod split;
mod stale_state;
mod support;
mod tekken;
mod trained;
mod variants;
mod vision;
mod vision_encoders;
mod vision_engine;
mod vocabularies;
