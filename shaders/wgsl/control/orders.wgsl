// What the host asks of a submission, beside a step's rows. Any questions follow in the same buffer.

struct Orders {
    serial: u32,
    // Cache slots to copy.
    source: u32,
    destination: u32,
    slots: u32,
}

@group(0) @binding(9) var<storage, read> orders: Orders;
