//! Which constants and function pointers each function and constant refers to.
//!
//! In finished code an address is a number like any other, so this comes from the relocations that
//! the linker keeps under `--emit-relocs`.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, Result};
use wasmparser::{KnownCustom, Linking, Parser, Payload, RelocationType, SymbolInfo};

use super::module::{Module, collect};

/// The segment whose contents never change.
const READ_ONLY: &str = ".rodata";

/// Something that has an address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Target {
    /// An index into [`Links::data`].
    Data(usize),
    /// A slot of the table of functions.
    Slot(u32),
}

pub(super) struct Data<'a> {
    pub address: u32,
    pub bytes: &'a [u8],
    pub is_constant: bool,
    pub targets: Vec<Target>,
}

impl Data<'_> {
    pub fn range(&self) -> Range<usize> {
        self.address as usize..self.address as usize + self.bytes.len()
    }
}

pub(super) struct Links<'a> {
    /// Some overlap.
    pub data: Vec<Data<'a>>,
    /// By name, since wasm-bindgen numbers functions afresh.
    pub of_function: HashMap<&'a str, Vec<Target>>,
}

impl<'a> Links<'a> {
    /// Reads the module as the linker wrote it.
    pub fn read(file: &'a [u8]) -> Result<Self> {
        let module = Module::parse(file)?;
        let (symbols, mut references) = read_relocations(file)?;
        let slots: HashMap<u32, u32> = module.slots.iter().map(|(&slot, &f)| (f, slot)).collect();

        let mut places = Vec::new();
        let target_of = |symbol: &SymbolInfo| match *symbol {
            SymbolInfo::Func { index, .. } => slots.get(&index).copied().map(Target::Slot),
            SymbolInfo::Data { symbol, .. } => {
                // One in the zeroed memory after the segments has nothing to move, and refers to nothing.
                let symbol = symbol.filter(|symbol| symbol.size > 0)?;
                places.push((module.segments.get(symbol.index as usize)?, symbol));
                Some(Target::Data(places.len() - 1))
            }
            _ => None,
        };
        let targets: Vec<_> = symbols.iter().map(target_of).collect();
        references.sort_unstable();
        let within = |range: Range<usize>| -> Vec<Target> {
            let [start, end] = [range.start, range.end]
                .map(|offset| references.partition_point(|&(at, _)| at < offset));
            let symbols = references[start..end].iter();
            symbols.filter_map(|&(_, symbol)| targets[symbol]).collect()
        };

        let mut of_function = HashMap::<_, Vec<_>>::new();
        for function in &module.functions {
            let targets = function.body.iter().flat_map(|body| within(body.range()));
            of_function
                .entry(function.name)
                .or_default()
                .extend(targets);
        }
        let data = places.into_iter().map(|(segment, symbol)| {
            let start = segment.offset + symbol.offset as usize;
            let range = start..start + symbol.size as usize;
            Data {
                address: segment.address + symbol.offset,
                bytes: &file[range.clone()],
                is_constant: segment.name == READ_ONLY,
                targets: within(range),
            }
        });
        Ok(Self {
            data: data.collect(),
            of_function,
        })
    }
}

/// The place in the file of an address, and the index of its symbol.
type Reference = (usize, usize);

fn read_relocations(file: &[u8]) -> Result<(Vec<SymbolInfo<'_>>, Vec<Reference>)> {
    let (mut starts, mut symbols, mut references) = (Vec::new(), None, Vec::new());
    for payload in Parser::new(0).parse_all(file) {
        let payload = payload?;
        starts.extend(payload.as_section().map(|(_, range)| range.start));
        let Payload::CustomSection(section) = payload else {
            continue;
        };
        match section.as_known() {
            KnownCustom::Linking(subsections) => {
                for subsection in subsections {
                    if let Linking::SymbolTable(table) = subsection? {
                        symbols = Some(collect(table)?);
                    }
                }
            }
            KnownCustom::Reloc(relocations) => {
                let start = starts[relocations.section_index() as usize];
                for entry in collect(relocations.entries())? {
                    // The first names no symbol, and the second is a plain call.
                    use RelocationType::{FunctionIndexLeb, TypeIndexLeb};
                    if !matches!(entry.ty, TypeIndexLeb | FunctionIndexLeb) {
                        references.push((start + entry.offset as usize, entry.index as usize));
                    }
                }
            }
            _ => {}
        }
    }
    let symbols = symbols.context("the module was linked without `--emit-relocs`")?;
    Ok((symbols, references))
}
