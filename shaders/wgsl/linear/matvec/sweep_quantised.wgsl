// The matvec's loop for a quantised format. Each part has its own copy, so that the loop holds one
// decoder and no branch. A lane takes a SPAN of units: two in long blocks, to share out their scales.

// A pass is a whole number of blocks, so a lane keeps its place in them.
fn own_spot_$part(strip: u32, across: u32) -> Spot {
    return spot_$part(strip, across * SPAN);
}

fn advance_$part(spot: Spot, units: u32) -> Spot {
    let entries = units / UNITS_$part * BLOCK_ENTRIES_$part;
    return Spot(spot.codes + entries, spot.terms + entries, spot.strip, spot.pair, spot.odd);
}

fn sweep_$part(before: Sums, own: Spot, across: u32, starts: vec4u, first: u32, end: u32) -> Sums {
    var sums = before;
    var spot = advance_$part(own, first);
    for (var span = across; span < (end - first) / SPAN; span += ACROSS) {
        let scales = scales_$part(spot);
        var unscaled = Unscaled(mat4x4f(), mat4x4f(), sums.squares);
        let spot_of_$unit = Spot(spot.codes, spot.terms, spot.strip, spot.pair, select(spot.odd, $unit, SPAN == 2u));
        let cursor_$unit = Cursor(starts, first + span * SPAN + $unit, span, $unit);
        unscaled = add_unit(unscaled, SCHEME_$part, coded_$part(spot_of_$unit), cursor_$unit);
        sums = add_scaled(sums, SCHEME_$part, scales, unscaled);
        spot = advance_$part(spot, ACROSS * SPAN);
    }
    return sums;
}
