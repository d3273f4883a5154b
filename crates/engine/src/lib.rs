//! Conversations, tool calls and constrained generation.
