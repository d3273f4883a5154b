//! Fused ops, the back-end trait and the scalar reference.
