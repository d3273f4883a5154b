//! An adapter by itself, from either kind of file.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use tokenrail_error::{Code, Error, Result};
use tokenrail_quant::Format;
use tokenrail_weights::{Files, RowReader, Tensor, Verifying};

use super::{gguf, peft, with_room};
use crate::checkpoint::Source;

const MAX_RANK: usize = 1024;
/// Real ones are under 100.
const MAX_SCALE: f32 = 1e6;
const MAX_NAME_BYTES: usize = 128;

/// The `A` and the `B` for one of a model's matrices.
pub(super) struct Pair {
    /// What the adapter's kind of file calls that matrix, without `.weight`.
    pub(super) target: String,
    /// The two, as indices into the tensors.
    pub(super) halves: [usize; 2],
    pub(super) rank: usize,
    pub(super) scale: f32,
}

/// An adapter whose settings and table of tensors have been checked, but not yet its values.
pub struct AdapterHeader {
    /// What a GGUF says that it is for. PEFT's files don't say.
    pub(super) gguf_architecture: Option<String>,
    /// In file order.
    pub(super) tensors: Vec<Tensor>,
    pub(super) pairs: Vec<Pair>,
    /// The file of the tensors, for errors.
    pub(super) place: String,
}

/// An adapter in memory, with which a model can be [opened](crate::Model::open_with).
pub struct Adapter {
    pub(super) name: String,
    pub(super) header: AdapterHeader,
    /// Those of each tensor.
    pub(super) values: Vec<Vec<f32>>,
}

impl AdapterHeader {
    /// Opens a folder of PEFT's, or a GGUF of llama.cpp's.
    pub async fn open(files: &mut impl Files, source: &Source) -> Result<Self> {
        match source {
            Source::Gguf(name) => gguf::open(files, name).await,
            Source::Folder => peft::open(files).await,
        }
    }

    /// Reads the values, and holds them to the file's checksum if it has one. Requests pick the
    /// adapter by its `name`.
    pub async fn read(self, files: &mut impl Files, name: &str, checks: bool) -> Result<Adapter> {
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            let message = format!("an adapter's name has 1 to {MAX_NAME_BYTES} bytes");
            return Err(Code::InvalidRequest.error(message));
        }
        let (files, mut values) = (&mut Verifying::new(files), Vec::new());
        for tensor in &self.tensors {
            let mut own = with_room(tensor.shape.iter().map(|&n| n as u64).product())?;
            let mut rows = RowReader::new(tensor, Format::F32, 1).checked(checks);
            while let Some((_, bytes)) = rows.next(files).await? {
                own.extend(bytes.as_chunks().0.iter().map(|&x| f32::from_le_bytes(x)));
            }
            values.push(own);
        }
        files.finish().await?;
        Ok(Adapter {
            name: name.to_owned(),
            header: self,
            values,
        })
    }
}

impl Adapter {
    pub(super) fn digest(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        for pair in &self.header.pairs {
            (&pair.target, pair.rank, pair.scale.to_bits()).hash(&mut hasher);
            let values = pair.halves.iter().flat_map(|&half| &self.values[half]);
            values.for_each(|x| hasher.write_u32(x.to_bits()));
        }
        hasher.finish()
    }
}

/// Pairs up tensors whose names have these `endings`. `scale_of` is given a target and its rank.
pub(super) fn pair_up(
    tensors: &[Tensor],
    endings: [&str; 2],
    scale_of: &mut dyn FnMut(&str, usize) -> Result<f32>,
) -> Result<Vec<Pair>> {
    let mut found = BTreeMap::<&str, [Option<usize>; 2]>::new();
    for (index, tensor) in tensors.iter().enumerate() {
        let split = |side: usize| Some((tensor.name.strip_suffix(endings[side])?, side));
        let (target, side) = split(0).or(split(1)).ok_or_else(|| no_half(tensor))?;
        found.entry(target).or_default()[side] = Some(index);
    }
    if found.is_empty() {
        return Err(Code::ModelInvalid.error("the adapter holds no weights"));
    }
    let pair = |(target, halves): (&str, [Option<usize>; 2])| {
        let [Some(a), Some(b)] = halves else {
            let ending = endings[usize::from(halves[0].is_some())];
            let message = format!("the tensor `{target}{ending}` is missing");
            return Err(Code::ModelInvalid.error(message));
        };
        let rank = rank_of(&tensors[a], &tensors[b])?;
        let scale = scale_of(target, rank)?;
        if !(0.0..=MAX_SCALE).contains(&scale.abs()) {
            let message = format!("its alpha gives `{target}` the scale {scale}, which is absurd");
            return Err(Code::ModelInvalid.error(message));
        }
        Ok(Pair {
            target: target.to_owned(),
            halves: [a, b],
            rank,
            scale,
        })
    };
    found.into_iter().map(pair).collect()
}

fn rank_of(a: &Tensor, b: &Tensor) -> Result<usize> {
    let (code, fault) = match (&a.shape[..], &b.shape[..]) {
        (&[rank, columns], &[rows, same])
            if rank == same && ![rank, rows, columns].contains(&0) =>
        {
            if rank <= MAX_RANK {
                return Ok(rank);
            }
            (
                Code::ModelUnsupported,
                format!("but a rank over {MAX_RANK} is not supported"),
            )
        }
        ([_, _, _, ..], _) => (
            Code::ModelUnsupported,
            "but adapting experts or convolutions is not supported".to_owned(),
        ),
        _ => (Code::ModelInvalid, "which make no product".to_owned()),
    };
    Err(code.error(format!(
        "the tensors `{}` and `{}` have the shapes {:?} and {:?}, {fault}",
        a.name, b.name, a.shape, b.shape
    )))
}

fn no_half(Tensor { name, .. }: &Tensor) -> Error {
    let fault = if name.contains(".lora_embedding_") {
        "adapts the table of embeddings"
    } else if name.ends_with(".base_layer.weight") {
        return Code::ModelUnsupported.error(format!(
            "the tensor `{name}` would replace the model's own, which is not supported. If it is \
             only a copy, save the adapter with `save_embedding_layers=False`"
        ));
    } else {
        "is no A or B of a plain LoRA"
    };
    unsupported(&format!("the tensor `{name}` {fault}"))
}

/// The error for what only a merged model can do.
pub(super) fn unsupported(what: &str) -> Error {
    Code::ModelUnsupported.error(format!(
        "{what}, which is not supported. Merge the adapter into its model, as PEFT's \
         `merge_and_unload` does"
    ))
}
