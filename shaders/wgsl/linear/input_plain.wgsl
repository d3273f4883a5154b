// An input that is used as it is.

const NORMED = false;

fn gain(quad: u32) -> vec4f {
    return vec4f(1.0);
}

fn norm_factor(squares: f32) -> f32 {
    return 1.0;
}
