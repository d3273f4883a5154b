// Makes the last guess the token of a step of one row, in the body's record and in the head's.

struct Shape {
    record_length: u32,
}

@group(0) @binding(2) var<uniform> shape: Shape;
@group(0) @binding(20) var<storage, read> ledger: array<u32>;
@group(0) @binding(21) var<storage, read_write> record_words: array<u32>;

@compute @workgroup_size(2)
fn main(@builtin(local_invocation_index) stage: u32) {
    record_words[4u * stage * shape.record_length] = ledger[GUESS];
}
