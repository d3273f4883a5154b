// Ends a submission, and leaves proof that it ran.

struct Shape {
    // Where the tally is in the ledger.
    tally: u32,
}

@group(0) @binding(2) var<uniform> shape: Shape;
@group(0) @binding(20) var<storage, read_write> ledger: array<u32>;

@compute @workgroup_size(1)
fn main() {
    ledger[shape.tally] += orders.serial;
}
