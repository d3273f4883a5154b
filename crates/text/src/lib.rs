//! Tokenizers, token bytes and chat templates.
