//! Writes a model as a GGUF that llama.cpp runs too.

use std::io::Write;

use tokenrail_error::Result;
use tokenrail_plan::Limits;
use tokenrail_quant::Format;
use tokenrail_weights::gguf::{Entry, Metadata, Writer, file_type};
use tokenrail_weights::{Files, RowReader};

use crate::architecture::Mixer;
use crate::blank::HoleFinder;
use crate::checkpoint::{Checkpoint, Description, Source};
use crate::families::ARCHITECTURE_KEY;
use crate::lower::{Binding, lower};
use crate::roles::{Naming, Part, Role};

/// The revision of ggml's block layouts, which llama.cpp expects a file to state.
const QUANTIZATION_VERSION: u32 = 2;

/// Converts a model's matrices to `format`, as loading with `quantize` does, and writes it to `out`.
/// `progress` is told the bytes read so far and in all.
pub async fn convert(
    files: &mut impl Files,
    source: &Source,
    format: Format,
    out: &mut impl Write,
    mut progress: impl FnMut(u64, u64),
) -> Result<()> {
    let checkpoint = Checkpoint::open(files, source).await?;
    let any_limits = Limits {
        batch: 1,
        outputs: 1,
        slots: 1,
    };
    let (plan, bindings) = lower(&checkpoint, any_limits, Some(format))?;
    let entry = |binding: &Binding| Entry {
        name: binding.role.name(Naming::Gguf),
        format: plan[binding.weight].format,
        shape: binding.tensor.shape.clone(),
    };
    let entries: Vec<Entry> = bindings.iter().map(entry).collect();
    let mut writer = Writer::new(out, metadata(&checkpoint, format)?, &entries)?;

    let total = bindings.iter().map(|binding| binding.tensor.bytes).sum();
    let (mut done, mut holes) = (0, HoleFinder::default());
    for binding in &bindings {
        let weight = &plan[binding.weight];
        let head_size = head_size_to_interleave(&checkpoint, binding.role);
        let mut rows = RowReader::new(&binding.tensor, weight.format, head_size.unwrap_or(1));
        while let Some((_, bytes)) = rows.next(files).await? {
            match head_size {
                Some(size) => writer.write(&interleave(bytes, size, weight.row_bytes()))?,
                None => writer.write(bytes)?,
            }
            progress(done + rows.bytes_read(), total);
        }
        holes.check(binding, &rows, files)?;
        writer.end_tensor()?;
        done += binding.tensor.bytes;
    }
    Ok(())
}

fn metadata(checkpoint: &Checkpoint, format: Format) -> Result<Metadata> {
    let mut metadata = match &checkpoint.description {
        Description::Gguf(metadata) => metadata.clone(),
        Description::Folder(text_files) => {
            let (family, architecture) = (checkpoint.family, &checkpoint.architecture);
            let mut metadata = Metadata::default();
            metadata.set(ARCHITECTURE_KEY, family.gguf_name.to_owned());
            (family.to_gguf)(architecture, &mut metadata);
            text_files.write(architecture.vocabulary, &mut metadata)?;
            metadata
        }
    };
    metadata.set("general.file_type", file_type(format));
    metadata.set("general.quantization_version", QUANTIZATION_VERSION);
    Ok(metadata)
}

/// The head size of a matrix whose rows have to change from paired halves to adjacent pairs.
fn head_size_to_interleave(checkpoint: &Checkpoint, role: Role) -> Option<usize> {
    let Role::Layer(index, Part::Query | Part::Key) = role else {
        return None;
    };
    let Mixer::Attention(attention) = checkpoint.architecture.layers[index].mixer;
    (checkpoint.pairing() != checkpoint.family.gguf_pairing).then_some(attention.head_size)
}

fn interleave(heads: &[u8], head_size: usize, row_bytes: usize) -> Vec<u8> {
    let mut rows = Vec::with_capacity(heads.len());
    for head in heads.chunks(head_size * row_bytes) {
        let (first, second) = head.split_at(head.len() / 2);
        for (a, b) in first.chunks(row_bytes).zip(second.chunks(row_bytes)) {
            rows.extend_from_slice(a);
            rows.extend_from_slice(b);
        }
    }
    rows
}
