//! Makes a module's functions more alike in ways that change nothing of what they do, so that they
//! compress better.

use std::cmp::Reverse;
use std::convert::Infallible;
use std::iter::repeat_n;

use anyhow::Result;
use wasm_encoder::reencode::{Error, Reencode};
use wasm_encoder::{CodeSection, MemArg};
use wasmparser::{FunctionBody, Operator};

use super::module::collect;

/// Copies a function that has so many `parameters`, through `outer`. Its locals of each type are
/// numbered by how often they are used, and no access to memory claims an alignment. That is only a
/// hint, which engines for x86-64 and ARM64 don't read.
pub(super) fn copy(
    body: &FunctionBody,
    parameters: usize,
    outer: &mut impl Reencode<Error = Infallible>,
    to: &mut CodeSection,
) -> Result<()> {
    let (groups, mut operators) = (
        collect(body.get_locals_reader()?)?,
        collect(body.get_operators_reader()?)?,
    );
    let each = groups.iter().zip(1..);
    let each = each.flat_map(|(&(count, _), group)| repeat_n(group, count as usize));
    let group_of = Vec::from_iter(repeat_n(0, parameters).chain(each));
    let mut uses = vec![0; group_of.len()];
    for &mut local in operators.iter_mut().filter_map(local) {
        uses[local as usize] += 1;
    }
    let mut order = Vec::from_iter(0..uses.len());
    order[parameters..].sort_by_key(|&local| (group_of[local], Reverse(uses[local])));
    let mut numbers = vec![0; order.len()];
    (order.into_iter().zip(0..)).for_each(|(old, new)| numbers[old] = new);
    for local in operators.iter_mut().filter_map(local) {
        *local = numbers[*local as usize];
    }

    let mut unaligned = Unaligned(outer);
    let mut function = unaligned.new_function_with_parsed_locals(body)?;
    for operator in operators {
        function.instruction(&unaligned.instruction(operator)?);
    }
    to.function(&function);
    Ok(())
}

fn local<'a>(operator: &'a mut Operator) -> Option<&'a mut u32> {
    match operator {
        Operator::LocalGet { local_index }
        | Operator::LocalSet { local_index }
        | Operator::LocalTee { local_index } => Some(local_index),
        _ => None,
    }
}

struct Unaligned<'a, R>(&'a mut R);

impl<R: Reencode<Error = Infallible>> Reencode for Unaligned<'_, R> {
    type Error = Infallible;

    fn function_index(&mut self, old: u32) -> Result<u32, Error> {
        self.0.function_index(old)
    }

    fn mem_arg(&mut self, old: wasmparser::MemArg) -> Result<MemArg, Error> {
        Ok(MemArg {
            align: 0,
            ..self.0.mem_arg(old)?
        })
    }
}
