// The input of `dots.wgsl`, which each workgroup rounds as it stages it.

const STAGED_ENTRIES = 3u;

fn stage(token: u32, cursor: Cursor) {
    let entries = entries_of(round_unit(cursor.starts[token], cursor.unit));
    put_staged(0u, token, cursor, entries[0]);
    put_staged(1u, token, cursor, entries[1]);
    put_staged(2u, token, cursor, entries[2]);
}

fn rounded_entry(entry: u32, token: u32, cursor: Cursor) -> vec4u {
    return staged(entry, token, cursor);
}
