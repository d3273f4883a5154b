//! Kernels that only find out how fast a device can go.

/// A kernel that reads zeros at binding 0, and has 16 bytes at binding 1 that it never writes.
pub struct Gauge {
    /// Its WGSL.
    pub source: &'static str,
    /// What one workgroup does.
    pub work: u64,
}

impl Gauge {
    /// Its work is bytes read.
    pub const BANDWIDTH: Self = Self {
        source: include_str!("../wgsl/gauges/bandwidth.wgsl"),
        work: 1 << 16,
    };
    /// Its work is multiply-adds of `f32`.
    pub const ARITHMETIC: Self = Self {
        source: include_str!("../wgsl/gauges/arithmetic.wgsl"),
        work: 1 << 22,
    };
}
