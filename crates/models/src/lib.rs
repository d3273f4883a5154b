//! Architectures as per-layer data, lowered to a plan.
