//! Assembles WGSL kernels from their source files.
