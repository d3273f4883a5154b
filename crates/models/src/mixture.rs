//! The format that each matrix gets when a model is converted to a type.

use tokenrail_error::{Code, Result};
use tokenrail_quant::Format;

use crate::architecture::{Architecture, Norms};
use crate::roles::{Part, Role};

/// Each type's name, and the format of most of its matrices.
const TYPES: [(&str, Format); 6] = [
    ("F32", Format::F32),
    ("F16", Format::F16),
    ("BF16", Format::BF16),
    ("Q8_0", Format::Q8_0),
    ("Q4_0", Format::Q4_0),
    ("Q4_K_M", Format::Q4_K),
];

/// The main format of a type that models can be converted to, such as `Q4_K_M`, in either case.
pub fn conversion_type(name: &str) -> Result<Format> {
    let found = TYPES.iter().find(|(own, _)| own.eq_ignore_ascii_case(name));
    found.map(|&(_, format)| format).ok_or_else(|| {
        let names = TYPES.map(|(name, _)| name).join(", ");
        Code::InvalidRequest.error(format!("the types are {names}"))
    })
}

/// The format for a matrix that is `stored` in another, in a model that is mostly `main`.
pub(crate) fn format_for(
    model: &Architecture,
    (role, columns): (Role, usize),
    stored: Format,
    main: Format,
) -> Format {
    let makes_logits = role.part == Part::Output || role.part == Part::Embedding && model.is_tied();
    let choices: &[Format] = match main {
        _ if matches!(
            role.part,
            Part::Positions | Part::TokenTypes | Part::Router | Part::SharedShare | Part::Labels
        ) =>
        {
            &[Format::F32]
        }
        // Models are trained in it, so no other blocks could be better.
        Format::Q8_0 | Format::Q4_0 | Format::Q4_K if stored == Format::MXFP4 => &[],
        // An encoder's norms leave outliers, and half of its error would come from rounding these.
        Format::Q8_0 if role.part == Part::Value && matches!(model.norms, Norms::After { .. }) => {
            &[]
        }
        // Four bits cost the output matrix much more quality than they save in size.
        Format::Q4_0 if makes_logits && stored != Format::Q4_0 => &[Format::Q8_0],
        Format::Q4_K if makes_logits || is_delicate(role, model.layers.len()) => {
            &[Format::Q6_K, Format::Q8_0]
        }
        Format::Q4_K => &[Format::Q4_K, Format::Q5_0],
        _ => &[main],
    };
    let mut fitting = choices
        .iter()
        .filter(|f| columns.is_multiple_of(f.block_len()));
    fitting.next().copied().unwrap_or(stored)
}

/// Whether llama.cpp gives a layer's matrix more bits in a Q4_K_M file.
fn is_delicate(role: Role, layers: usize) -> bool {
    let (early, late) = (layers / 8, 7 * layers / 8);
    let is_chosen = |layer| layer < early || layer >= late || (layer - early) % 3 == 2;
    matches!(
        role.part,
        Part::Value
            | Part::QueryKeyValue
            | Part::DeltaInput
            | Part::Down
            | Part::ExpertDowns
            | Part::SharedDown
    ) && role.layer.is_some_and(is_chosen)
}
