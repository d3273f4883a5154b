//! Picks a token from logits, identically on every target.
