// What the matvec and the matmul share. One dispatch applies up to three weights, its parts, to one
// input. An ending says what becomes of the products, and how many (SIDES) go into one result.
// To keep them apart from a weight's rows, the rows of the batch are called tokens here.

struct Part {
    // Where the part starts in its weight's binding.
    first_band: u32,
    // Where it starts in its output.
    first_row: u32,
    rows: u32,
    output_width: u32,
}

struct Shape {
    parts: array<Part, 3>,
    // Where each part's bias starts in `vectors`, and the norm's gains.
    biases: vec3u,
    gains: u32,
    quads: u32,
    epsilon: f32,
}

@group(0) @binding(2) var<uniform> shape: Shape;

struct Place {
    part: u32,
    // Counted within the part.
    row: u32,
}

// Where a workgroup starts, when each takes `height` rows and the outputs follow one another.
fn locate(group: u32, height: u32) -> Place {
    var part = 0u;
    var left = group;
    for (; part + 1u < PARTS / SIDES; part++) {
        let groups = divide_up(shape.parts[part].rows, height);
        if left < groups {
            break;
        }
        left -= groups;
    }
    return Place(part, left * height);
}

// A row past the end gets the last strip, and its result is dropped.
fn strip_of(part: u32, row: u32) -> u32 {
    return shape.parts[part].first_band * STRIPS + min(row, shape.parts[part].rows - 1u) / 4u;
}

// Where a token starts in `input`. One past the end reads the last, and its result is dropped.
fn input_start(token: u32) -> u32 {
    return min(token, batch.rows - 1u) * shape.quads;
}

// `products` has one for each side.
fn finish(part: u32, token: u32, row: u32, products: vec2f) {
    let place = shape.parts[part];
    if token < batch.rows && row < place.rows {
        var biased = products;
        if shape.biases[part] != NO_VECTOR {
            biased.x += vector_value(shape.biases[part], place.first_row + row);
        }
        store(part, token * place.output_width + place.first_row + row, biased);
    }
}
