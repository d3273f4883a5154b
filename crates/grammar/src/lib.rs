//! Compiles constraints and computes token masks.
