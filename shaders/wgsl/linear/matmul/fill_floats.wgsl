// Weights as f32. A job is one quad of a strip.

fn strip_factors(job: Job) -> vec4f {
    return vec4f(1.0);
}

fn fill_entries(job: Job, unit: u32, inverse: vec4f) {
    var columns = mat4x4f();
    if 8u * unit + job.index < shape.quads {
        if PARTS == 1u || job.part == $part { columns = decode_$part(spot_$part(job.strip, unit), job.index); }
    }
    let rows = transpose(columns);
    put_weights(job.line, job.index, bitcast<vec4u>(rows[0]));
    put_weights(job.line + 1u, job.index, bitcast<vec4u>(rows[1]));
    put_weights(job.line + 2u, job.index, bitcast<vec4u>(rows[2]));
    put_weights(job.line + 3u, job.index, bitcast<vec4u>(rows[3]));
}

fn add_entries(sum: f32, a: vec4u, b: vec4u) -> f32 {
    return add_dot(sum, bitcast<vec4f>(a), bitcast<vec4f>(b));
}
