// The matvec's loop. Each part has its own copy, so that the loop holds one decoder and no branch.
fn sweep_$part(lane: Lane, row: u32, first_token: u32) {
    let band = band_of($part, row);
    let start_$token = input_start(first_token + $token);
    var sums_$token = Sums();
    for (var quad = lane.index; quad < shape.quads; quad += LANES) {
        let weights = decode_$part(band, quad, shape.quads);
        let gains = gain(quad);
        sums_$token = accumulate(sums_$token, weights, input[start_$token + quad], gains);
    }
    reduce(lane, $part % SIDES * TOKENS + $token, sums_$token);
}
