//! Merges a wasm module's equal functions, puts each next to those that it is most like, and drops
//! their names.
//!
//! The copies of a generic function are nearly alike, but gzip looks back only 32 kB. Side by side
//! they cost next to nothing.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::iter::zip;

use anyhow::Result;
use wasm_encoder::reencode::{Error, Reencode};
use wasm_encoder::{CodeSection, FunctionSection, Module};
use wasmparser::{
    CodeSectionReader, CustomSectionReader, FunctionSectionReader, Parser, Payload, TypeRef,
};

use super::module::collect;

const MERGING_ROUNDS: usize = 2;
/// How many bytes back a function still counts as near.
const WINDOW: usize = 28_000;
/// A phrase that more functions have is always near.
const MOST_USERS: usize = 300;
const PHRASE_BITS: u32 = 20;

struct Order {
    /// The module's own functions, counted from 0, in their new order.
    own: Vec<usize>,
    /// The new index of every function.
    indices: Vec<u32>,
}

pub(super) fn by_likeness(module: &[u8]) -> Result<Vec<u8>> {
    // Once their callees are one function, callers may be the same too.
    let mut module = module.to_vec();
    for _ in 0..MERGING_ROUNDS {
        module = rewrite(&module, |bodies| (0..bodies.len()).collect())?;
    }
    rewrite(&module, arrange)
}

/// Keeps one of each set of functions that are the same, and puts those in some order.
fn rewrite(module: &[u8], arrange: fn(&[&[u8]]) -> Vec<usize>) -> Result<Vec<u8>> {
    let (mut imports, mut signatures, mut bodies) = (0, Vec::new(), Vec::new());
    for payload in Parser::new(0).parse_all(module) {
        match payload? {
            Payload::ImportSection(section) => {
                for import in section.into_imports() {
                    imports += u32::from(matches!(import?.ty, TypeRef::Func(_)));
                }
            }
            Payload::FunctionSection(section) => signatures = collect(section)?,
            Payload::CodeSectionEntry(body) => bodies.push(body.as_bytes()),
            _ => {}
        }
    }
    let (mut firsts, functions) = (HashMap::new(), zip(&signatures, &bodies).enumerate());
    let twins = Vec::from_iter(functions.map(|(index, it)| *firsts.entry(it).or_insert(index)));
    let kept = Vec::from_iter((0..twins.len()).filter(|&index| twins[index] == index));
    let order = arrange(&Vec::from_iter(kept.iter().map(|&index| bodies[index])));
    let own = Vec::from_iter(order.into_iter().map(|place| kept[place]));
    let places: HashMap<_, _> = zip(&own, imports..).collect();
    let indices = (0..imports)
        .chain(twins.iter().map(|twin| places[twin]))
        .collect();
    let mut reordered = Module::new();
    Order { own, indices }.parse_core_module(&mut reordered, Parser::new(0), module)?;
    Ok(reordered.finish())
}

/// Hashes of about a quarter of the runs of eight bytes, the same quarter in every function.
fn phrases(body: &[u8]) -> Vec<usize> {
    let hash = |run: &[u8; 8]| u64::from_le_bytes(*run).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let sample = body.array_windows().map(hash).filter(|it| it >> 62 == 0);
    let mut phrases = Vec::from_iter(sample.map(|it| (it >> (62 - PHRASE_BITS)) as usize));
    phrases.sort_unstable();
    phrases.dedup();
    phrases
}

/// Each next function is the one that has the most in common with the window, for its size.
fn arrange(bodies: &[&[u8]]) -> Vec<usize> {
    let phrases = Vec::from_iter(bodies.iter().map(|body| phrases(body)));
    let mut users = vec![Vec::new(); 1 << PHRASE_BITS];
    for (function, own) in phrases.iter().enumerate() {
        own.iter().for_each(|&phrase| users[phrase].push(function));
    }
    let weights = phrases
        .iter()
        .map(|own| (own.len() as f32 + 8.0).powf(-0.6));
    let weights = Vec::from_iter(weights);
    // How often the window has each phrase, and how many of each function's it has.
    let (mut near, mut shared) = (vec![0; users.len()], vec![0; bodies.len()]);
    let mut count = |function: usize, change: i32, shared: &mut [i32]| {
        for &phrase in &phrases[function] {
            near[phrase] += change;
            if near[phrase] == change.max(0) && users[phrase].len() < MOST_USERS {
                users[phrase].iter().for_each(|&it| shared[it] += change);
            }
        }
    };
    let (mut left, mut order) = (Vec::from_iter(0..bodies.len()), Vec::new());
    let (mut window, mut bytes) = (VecDeque::new(), 0);
    while !left.is_empty() {
        let mut best = (0, 0.0);
        for (place, &function) in left.iter().enumerate() {
            let score = shared[function] as f32 * weights[function];
            if score > best.1 {
                best = (place, score);
            }
        }
        let next = left.remove(best.0);
        count(next, 1, &mut shared);
        order.push(next);
        while bytes > WINDOW
            && let Some(oldest) = window.pop_front()
        {
            count(oldest, -1, &mut shared);
            bytes -= bodies[oldest].len();
        }
        window.push_back(next);
        bytes += bodies[next].len();
    }
    order
}

impl Reencode for Order {
    type Error = Infallible;

    fn function_index(&mut self, old: u32) -> Result<u32, Error> {
        Ok(self.indices[old as usize])
    }

    fn parse_function_section(
        &mut self,
        section: &mut FunctionSection,
        types: FunctionSectionReader<'_>,
    ) -> Result<(), Error> {
        let types = types.into_iter().collect::<Result<Vec<_>, _>>()?;
        for &old in &self.own {
            section.function(types[old]);
        }
        Ok(())
    }

    fn parse_code_section(
        &mut self,
        section: &mut CodeSection,
        bodies: CodeSectionReader<'_>,
    ) -> Result<(), Error> {
        let bodies = bodies.into_iter().collect::<Result<Vec<_>, _>>()?;
        for old in self.own.clone() {
            self.parse_function_body(section, bodies[old].clone())?;
        }
        Ok(())
    }

    fn parse_custom_section(
        &mut self,
        _: &mut Module,
        _: CustomSectionReader<'_>,
    ) -> Result<(), Error> {
        Ok(())
    }
}
