// The order of a matmul's input. TOKENS tokens lie together, with their entries in turn. A token's
// first is its header: the norm's factor, and the peak of its values. Then each unit has LINE.

fn header_at(token: u32) -> u32 {
    return token / TOKENS * TOKENS * (1u + units() * LINE) + token % TOKENS;
}

fn entry_at(token: u32, entry: u32) -> u32 {
    return header_at(token) + (1u + entry) * TOKENS;
}
