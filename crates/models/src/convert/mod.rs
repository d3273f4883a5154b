//! Writes a model as a GGUF that llama.cpp runs too.

pub(crate) mod order;

use std::collections::HashSet;
use std::io::Write;

use tokenrail_error::{Code, Result};
use tokenrail_plan::{CacheFormat, Plan, WeightId};
use tokenrail_quant::Format;
use tokenrail_weights::gguf::{Entry, Metadata, Writer, file_type};
use tokenrail_weights::{Files, RowReader, Tensor};

use crate::architecture::Mixer;
use crate::binding::{Binding, Bindings, Layout};
use crate::blank::HoleFinder;
use crate::checkpoint::{Checkpoint, Description, Source};
use crate::families::gguf::{Divisors, describe, read_divisors};
use crate::lower::{Choices, lower};
use crate::model::limits;
use crate::roles::{Naming, Part, Role};
use order::Order;

/// The revision of ggml's block layouts, which llama.cpp expects a file to state.
const QUANTIZATION_VERSION: u32 = 2;

/// Where a tensor of the new file comes from.
enum Origin<'a> {
    One(&'a Binding),
    /// Weights that are stacked, from however many tensors.
    Bank(&'a [WeightId]),
    /// A tensor that only llama.cpp reads.
    Spare(&'a Tensor),
}

/// Converts a model's matrices as loading with `format` for `quantize` does, and writes it to `out`.
/// `progress` is told the bytes read so far and in all.
pub async fn convert(
    files: &mut impl Files,
    source: &Source,
    format: Format,
    out: &mut impl Write,
    mut progress: impl FnMut(u64, u64),
) -> Result<()> {
    let checkpoint = Checkpoint::open(files, source).await?;
    let choices = Choices {
        limits: limits(1),
        context: None,
        first_room: None,
        cells: 1,
        format: Some(format),
        cache: CacheFormat::default(),
    };
    let (plan, bindings) = lower(&checkpoint, choices)?;
    let (tensors, origins): (Vec<_>, Vec<_>) = list(&checkpoint, &plan, &bindings).unzip();
    let (mut metadata, divisors) = metadata(&checkpoint, &tensors, files).await?;
    metadata.set("general.file_type", file_type(format));
    metadata.set("general.quantization_version", QUANTIZATION_VERSION);

    let entry = |name: &str, format, shape: &[usize]| Entry {
        name: name.to_owned(),
        format,
        shape: shape.to_vec(),
    };
    let small = divisors
        .iter()
        .map(|(name, all)| entry(name, Format::F32, &[all.len()]));
    let large = tensors.iter().map(|t| entry(&t.name, t.format, &t.shape));
    let mut writer = Writer::new(out, metadata, &small.chain(large).collect::<Vec<_>>())?;
    for values in divisors.values() {
        let bytes: Vec<u8> = values.iter().flat_map(|x| x.to_le_bytes()).collect();
        writer.write(&bytes)?;
        writer.end_tensor()?;
    }

    let total = tensors.iter().map(|tensor| tensor.bytes).sum();
    let (mut done, mut holes) = (0, HoleFinder::default());
    for (tensor, origin) in tensors.iter().zip(origins) {
        match origin {
            Origin::One(binding) => {
                let report = |read| progress(done + read, total);
                let rows = write(&checkpoint, binding, files, &mut writer, report).await?;
                holes.check(binding, &rows, files)?;
            }
            Origin::Bank(weights) => {
                holes = HoleFinder::default();
                for &weight in weights {
                    let unbound = || Code::Internal.error("a weight has no tensor");
                    let (binding, bytes) = bindings.find(weight).ok_or_else(unbound)?;
                    binding
                        .read(files, bytes, true, &mut |piece| writer.write(piece))
                        .await?;
                }
            }
            Origin::Spare(spare) => {
                let mut rows = RowReader::new(spare, tensor.format, 1);
                while let Some((_, piece)) = rows.next(files).await? {
                    writer.write(piece)?;
                }
            }
        }
        writer.end_tensor()?;
        done += tensor.bytes;
        progress(done, total);
    }
    Ok(())
}

/// The new file's tensors. Their `bytes` are those that are read for them.
fn list<'a>(
    checkpoint: &'a Checkpoint,
    plan: &'a Plan,
    bindings: &'a Bindings,
) -> impl Iterator<Item = (Tensor, Origin<'a>)> {
    let banked: HashSet<_> = bindings.banks.iter().flat_map(|(_, ids)| ids).collect();
    let alone = (bindings.tensors.iter()).filter(move |b| !banked.contains(&b.weights[0].0));
    let alone = alone.map(move |binding| {
        let mut tensor = binding.tensor.clone();
        (tensor.name, tensor.format) = (binding.role.name(Naming::Gguf), binding.format);
        if let (Layout::Taps(count), Some(&channels)) = (binding.layout, tensor.shape.first()) {
            tensor.shape = vec![channels, count];
        }
        tensor.shape = vector_shape(checkpoint, binding.role).unwrap_or(tensor.shape);
        (tensor, Origin::One(binding))
    });
    let banks = bindings.banks.iter().filter_map(move |(role, ids)| {
        let (first, stored) = (&plan[ids[0]], &bindings.find(ids[0])?.0.tensor);
        let is_dense = matches!(
            role.part,
            Part::Gate | Part::Up | Part::SharedGate | Part::SharedUp
        );
        let shape = [ids.len(), first.rows, first.columns][usize::from(is_dense)..].to_vec();
        let tensor = Tensor {
            name: role.name(Naming::Gguf),
            format: first.format,
            shape: vector_shape(checkpoint, *role).unwrap_or(shape),
            bytes: (ids.len() * first.rows) as u64 * stored.format.bytes_for(first.columns) as u64,
            ..stored.clone()
        };
        Some((tensor, Origin::Bank(ids)))
    });
    let spare = checkpoint
        .tensors
        .iter()
        .filter(|tensor| checkpoint.is_spare(tensor));
    let spare = spare.map(|stored| {
        let mut tensor = stored.clone();
        if stored.format.is_flat() {
            tensor.format = Format::Q8_0;
        }
        (tensor, Origin::Spare(stored))
    });
    alone.chain(banks).chain(spare)
}

/// For a vector of the plan's that has two dimensions in GGUF.
fn vector_shape(checkpoint: &Checkpoint, role: Role) -> Option<Vec<usize>> {
    let layer = &checkpoint.architecture.layers[role.layer?];
    match (&layer.mixer, layer.feed_forward.experts, role.part) {
        (_, Some(experts), Part::ExpertGates | Part::ExpertUps) if role.is_bias => {
            Some(vec![experts.count, experts.width])
        }
        (Mixer::Mamba(mamba), _, part) => mamba.shape_in_gguf(part).map(Vec::from),
        _ => None,
    }
}

/// Writes one tensor, and gives its reader at its end.
async fn write<'a>(
    checkpoint: &Checkpoint,
    binding: &'a Binding,
    files: &mut impl Files,
    writer: &mut Writer<impl Write>,
    mut progress: impl FnMut(u64),
) -> Result<RowReader<'a>> {
    let order = Order::of(checkpoint, binding);
    let is_changed = order.is_some() || binding.layout != Layout::Rows;
    let format = if is_changed {
        Format::F32
    } else {
        binding.format
    };
    let (mut rows, mut values) = (RowReader::new(&binding.tensor, format, 1), Vec::new());
    while let Some((_, bytes)) = rows.next(files).await? {
        match is_changed {
            true => {
                let stored = bytes.as_chunks().0.iter().map(|&x| f32::from_le_bytes(x));
                values.extend(stored.map(|x| binding.reading.of(x)));
            }
            false => writer.write(bytes)?,
        }
        progress(rows.bytes_read());
    }
    if let Some(order) = order {
        values = order.apply(&values);
    }
    let mut bytes = vec![0; binding.format.bytes_for(values.len())];
    binding.format.encode(&values, &mut bytes);
    if let Some(index) = binding.format.find_damage(&bytes) {
        let message = format!(
            "value {index} or one beside it is too large for {}",
            binding.format
        );
        return Err(binding
            .tensor
            .locate(files, Code::ModelUnsupported.error(message)));
    }
    writer.write(&bytes)?;
    Ok(rows)
}

/// What goes into the file beside these `tensors`.
async fn metadata(
    checkpoint: &Checkpoint,
    tensors: &[Tensor],
    files: &mut impl Files,
) -> Result<(Metadata, Divisors)> {
    match &checkpoint.description {
        Description::Gguf(metadata) => {
            let divisors = read_divisors(files, &checkpoint.tensors).await?;
            Ok((metadata.clone(), divisors))
        }
        Description::Folder(text_files) => {
            let model = &checkpoint.architecture;
            let described = describe(checkpoint.family, model, tensors);
            let (mut metadata, divisors) = described.map_err(|e| e.at(&checkpoint.place))?;
            text_files.write(model.vocabulary, &mut metadata)?;
            Ok((metadata, divisors))
        }
    }
}
