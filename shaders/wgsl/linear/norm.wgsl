// What an RMS norm multiplies a token's products by.

fn norm_factor(squares: f32) -> f32 {
    if NORMED {
        return inverse_rms(squares, 4u * shape.quads, shape.epsilon);
    }
    return 1.0;
}
