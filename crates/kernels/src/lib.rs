//! SIMD kernels for the CPU back end.
