//! A dispatch's arguments, as Metal takes them.

use tokenrail_dispatch::{Allocation, Dispatch, Memory};
use tokenrail_error::{Code, Result};
use tokenrail_shaders::binding;

use crate::translate::Translation;

/// What is set at one of Metal's buffer indices.
pub(crate) enum Argument {
    /// A buffer, from this byte on.
    Buffer(Memory, u64),
    /// Constants that are copied into the command buffer: a multiple of 16 bytes, and not none.
    Words(Vec<u32>),
}

/// The argument at each index, from 0.
pub(crate) fn arguments(
    dispatch: &Dispatch,
    kernel: &Translation,
    allocations: &[Allocation],
) -> Result<Vec<Argument>> {
    let bound = |number| dispatch.bindings.iter().find(|b| b.number == number);
    let argument = |&number: &u32| match bound(number) {
        Some(binding) => Ok(Argument::Buffer(binding.memory, binding.offset)),
        None if number == binding::SHAPE => Ok(words(dispatch.shape.clone())),
        None => Err(Code::Internal.error(format!("a kernel's binding {number} is not set"))),
    };
    // Metal doesn't tell a kernel where a buffer ends, and the bounds checks need that.
    let size = |&number: &u32| {
        bound(number).map_or(0, |binding| {
            let rest = allocations[binding.memory.0].bytes - binding.offset;
            binding.size.map_or(rest, u64::from) as u32
        })
    };
    let sizes = words(kernel.sized.iter().map(size).collect());
    let arguments = kernel.bindings.iter().map(argument);
    arguments.chain([Ok(sizes)]).collect()
}

fn words(mut words: Vec<u32>) -> Argument {
    words.resize(words.len().max(1).next_multiple_of(4), 0);
    Argument::Words(words)
}
