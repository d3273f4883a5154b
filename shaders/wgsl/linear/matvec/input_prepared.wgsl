// The input of `dots.wgsl`, where `prepare.wgsl` has rounded it. Nothing is staged.

@group(0) @binding(3) var<storage, read> prepared: array<vec4u>;

const STAGED_ENTRIES = 0u;

fn stage(token: u32, cursor: Cursor) {}

fn rounded_entry(entry: u32, token: u32, cursor: Cursor) -> vec4u {
    return prepared[cursor.starts[token] + 3u * cursor.unit + entry];
}
