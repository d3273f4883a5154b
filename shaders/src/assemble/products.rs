//! The files of the kernels that read weights.

use tokenrail_plan::Gating;
use tokenrail_quant::Format;

use super::activate;
use crate::bands::{UNIT, describe};
use crate::product::{TILE_EDGE, span};
use crate::source::{IS_FOR_NAGA, Source};
use crate::{COPY_LANES, Ending, Form, Linear, Matmul, MatrixShape, Matvec, Tiling};

/// A binding and a decoder for each format.
pub(super) fn weights<'a>(source: &'a mut Source, formats: &[Format]) -> &'a mut Source {
    source
        .counter("PARTS", "$part", formats.len() as u32)
        .counter("UNIT_QUADS", "$quad", UNIT as u32 / 4);
    for (part, &format) in formats.iter().enumerate() {
        match format.scheme() {
            Some(scheme) => {
                describe(source, part, scheme);
                source.file_for(part, wgsl!("formats/quantised"))
            }
            None => source
                .constant(&format!("WORDS_{part}"), format.block_bytes() as u32)
                .flag(&format!("IS_F16_{part}"), format == Format::F16)
                .file_for(part, wgsl!("formats/float")),
        };
    }
    source.file(wgsl!("formats/strip"))
}

pub(super) fn linear<'a>(source: &'a mut Source, kernel: &Linear) -> &'a mut Source {
    product(source, kernel).file(wgsl!("linear/parts"));
    match kernel.tiling {
        Tiling::Matvec { .. } => source.file(wgsl!("linear/matvec/main")),
        Tiling::Matmul { .. } => source.file(wgsl!("linear/matmul/main")),
    }
}

/// All but the entry point, and what says where the weights and the input are.
pub(super) fn product<'a>(source: &'a mut Source, kernel: &Linear) -> &'a mut Source {
    // These lines have to come first.
    match kernel.tiling {
        Tiling::Matvec { variant, .. } if variant.subgroups && !IS_FOR_NAGA => {
            source.line("enable subgroups;");
        }
        Tiling::Matmul {
            variant: Matmul::Matrices(_),
        } if IS_FOR_NAGA => {
            source.line("enable f16, wgpu_cooperative_matrix;");
        }
        Tiling::Matmul {
            variant: Matmul::Matrices(shape),
        } => {
            source.line("enable subgroups, chromium_experimental_subgroup_matrix;");
            if shape.halves {
                source.line("enable f16;");
            }
            // The analysis loses track of `subgroup_id` inside a struct.
            source.line("diagnostic(off, chromium.subgroup_matrix_uniformity);");
        }
        _ => {}
    }
    weights(source, &kernel.formats)
        .constant("SIDES", kernel.ending.sides())
        .file(wgsl!("vectors"))
        .file(wgsl!("linear/sums"));
    match kernel.ending {
        Ending::Store => source.file(wgsl!("linear/end_store")),
        Ending::Add => source.file(wgsl!("linear/end_add")),
        Ending::Gate(function) => {
            activate(source, Gating::Activation(function)).file(wgsl!("linear/end_gate"))
        }
    };
    match kernel.tiling {
        Tiling::Matvec {
            tokens,
            across,
            variant,
        } => matvec(source, kernel, [tokens, across], variant),
        Tiling::Matmul { variant } => matmul(source, &kernel.formats, variant),
    }
}

pub(super) fn prepare(source: &mut Source, normed: bool, form: Form) -> &mut Source {
    input(source, normed)
        .constant("LANES", COPY_LANES)
        .counter("UNIT_QUADS", "$quad", UNIT as u32 / 4)
        .file(wgsl!("vectors"))
        .file(wgsl!("linear/sums"))
        .file(wgsl!("linear/prepare"));
    match form {
        Form::Floats | Form::Halves => prepared(source, form)
            .file(wgsl!("linear/matmul/prepare"))
            .file(wgsl!("linear/matmul/prepare_floats")),
        Form::Bytes => prepared(source, form)
            .file(wgsl!("linear/round"))
            .file(wgsl!("linear/matmul/prepare"))
            .file(wgsl!("linear/matmul/prepare_bytes")),
        Form::Units => source
            .file(wgsl!("linear/round"))
            .file(wgsl!("linear/matvec/prepare")),
    }
}

fn norm(source: &mut Source, normed: bool) -> &mut Source {
    source.flag("NORMED", normed).file(wgsl!("linear/norm"))
}

fn input(source: &mut Source, normed: bool) -> &mut Source {
    let gain = match normed {
        true => "vectors[shape.gains + quad]",
        false => "vec4f(1.0)",
    };
    norm(source, normed)
        .line(format_args!(
            "fn gain(quad: u32) -> vec4f {{ return {gain}; }}"
        ))
        .file(wgsl!("linear/input"))
}

fn prepared(source: &mut Source, form: Form) -> &mut Source {
    source
        .constant("TOKENS", TILE_EDGE)
        .constant("LINE", form.entries())
        .flag("HALVES", form == Form::Halves)
        .file(wgsl!("linear/matmul/prepared"))
}

fn matvec<'a>(
    source: &'a mut Source,
    kernel: &Linear,
    [tokens, across]: [u32; 2],
    variant: Matvec,
) -> &'a mut Source {
    let is_quantised = kernel.formats.iter().any(|format| format.is_quantised());
    let staged = is_quantised && !variant.prepared && (variant.packed_dots || tokens == 1);
    // A unit for every lane to stage, or as many as fit in workgroup memory.
    let chunk = match variant.packed_dots && tokens == 1 {
        true => 4 * across,
        false => 2 * across,
    };
    source
        .constant("ACROSS", across)
        .flag("STAGED", staged)
        .constant("CHUNK", chunk)
        .counter("SPAN", "$unit", span(&kernel.formats))
        .counter("TOKENS", "$token", tokens)
        .file(wgsl!("linear/matvec/matvec"))
        .file(wgsl!("linear/matvec/unit"))
        .file(match variant.subgroups {
            true => wgsl!("linear/matvec/reduce_subgroup"),
            false => wgsl!("linear/matvec/reduce_portable"),
        });
    for (part, format) in kernel.formats.iter().enumerate() {
        match format.is_quantised() {
            true => source.file_for(part, wgsl!("linear/matvec/sweep_quantised")),
            false => source.file_for(part, wgsl!("linear/matvec/sweep_float")),
        };
    }
    match (variant.packed_dots, variant.prepared) {
        (true, true) => norm(source, kernel.normed)
            .file(wgsl!("linear/matvec/input_prepared"))
            .file(wgsl!("linear/matvec/dots")),
        (true, false) => input(source, kernel.normed)
            .file(wgsl!("linear/round"))
            .file(wgsl!("linear/matvec/input_staged"))
            .file(wgsl!("linear/matvec/dots")),
        (false, _) => input(source, kernel.normed).file(wgsl!("linear/matvec/floats")),
    }
}

fn matmul<'a>(source: &'a mut Source, formats: &[Format], variant: Matmul) -> &'a mut Source {
    let form = variant.form();
    // As many units as fit in workgroup memory.
    let depth = 8 / form.entries();
    let lanes = match variant {
        Matmul::Floats | Matmul::Halves => {
            registers(source, 8).file(wgsl!("linear/matmul/multiply_floats"));
            128
        }
        Matmul::PackedDots => {
            let schemes = || formats.iter().filter_map(|format| format.scheme());
            let groups = schemes().fold(1, |most, scheme| most.max(UNIT / scheme.group));
            // Integer sums take as many registers again.
            registers(source, 4)
                .constant("GROUPS", groups as u32)
                .flag("OFFSETS", schemes().any(|scheme| scheme.terms == 2))
                .file(wgsl!("linear/matmul/multiply_dots"));
            256
        }
        Matmul::Matrices(shape) => {
            matrices(source, shape);
            (4 * shape.lanes).max(128)
        }
    };
    let copies = (depth * form.entries() * TILE_EDGE).div_ceil(lanes);
    prepared(source, form)
        .constant("LANES", lanes)
        .constant("DEPTH", depth)
        .counter("COPIES", "$copy", copies)
        .file(match form {
            Form::Floats => wgsl!("linear/matmul/fill_floats"),
            Form::Halves => wgsl!("linear/matmul/fill_halves"),
            Form::Bytes | Form::Units => wgsl!("linear/matmul/fill_bytes"),
        })
}

fn registers(source: &mut Source, rows: u32) -> &mut Source {
    source
        .counter("ROWS", "$row", rows)
        .counter("OWN_TOKENS", "$token", 4)
        .file(wgsl!("linear/matmul/registers"))
}

fn matrices(source: &mut Source, shape: MatrixShape) -> &mut Source {
    let [m, n, k] = shape.sizes;
    let (factor, per_entry) = if shape.halves { ("f16", 8) } else { ("f32", 4) };
    source
        .line(format_args!("alias Factor = {factor};"))
        .constant("M", m)
        .constant("N", n)
        .constant("K", k)
        .constant("RUN", k / per_entry)
        .counter("ROW_MATRICES", "$row", TILE_EDGE / 2 / n)
        .counter("TOKEN_MATRICES", "$token", TILE_EDGE / 2 / m)
        .file(wgsl!("linear/matmul/matrices"));
    match IS_FOR_NAGA {
        true => source
            .counter("ENTRY_HALVES", "$half", per_entry)
            .file(wgsl!("linear/matmul/naga")),
        false => source.file(wgsl!("linear/matmul/dawn")),
    }
}
