// What the kernels that prepare an input share.

struct Shape {
    // Where the norm's gains start in `vectors`.
    gains: u32,
    quads: u32,
    epsilon: f32,
}

@group(0) @binding(2) var<uniform> shape: Shape;
@group(0) @binding(20) var<storage, read_write> prepared: array<vec4u>;
