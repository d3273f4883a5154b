//! What each file of a split module puts in the memory as it starts.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use tokenrail_parts::Packer;

use super::links::{Data, Links};
use super::module::{Module, constant};
use super::split::{Contents, Split};

/// Packed tables are put at the far end of the stack, which is idle while a file is instantiated.
pub(super) const PACKED_ADDRESS: u32 = 16;
/// A gap of up to so many bytes costs less than starting another segment: of zeros, and of others.
const LONGEST_GAPS: [usize; 2] = [2000, 12];
/// In bytes. Packed, the shorter ones are grouped by length.
const LONG_TABLE: usize = 32;
/// So are those from this length on, since many of Unicode's tables have a near twin.
const VERY_LONG_TABLE: usize = 1024;

pub(super) struct Memory {
    /// Addresses and their bytes.
    pub segments: Vec<(u32, Vec<u8>)>,
    /// The length of the [packed tables](Packer), which are one of the segments.
    pub packed: usize,
}

/// The memory as the whole module would start with it.
pub(super) struct Image<'a> {
    bytes: Vec<u8>,
    links: &'a Links<'a>,
    stack_top: usize,
}

impl<'a> Image<'a> {
    pub fn new(module: &Module, links: &'a Links) -> Result<Self> {
        let stack_pointer = module.globals.first().context("there is no stack")?;
        let (stack_top, mut bytes) = (constant(&stack_pointer.init_expr)? as usize, Vec::new());
        for segment in &module.segments {
            let start = segment.address as usize;
            ensure!(start >= stack_top, "the stack is not below the data");
            bytes.resize(bytes.len().max(start + segment.bytes.len()), 0);
            bytes[start..][..segment.bytes.len()].copy_from_slice(segment.bytes);
        }
        Ok(Self {
            bytes,
            links,
            stack_top,
        })
    }

    /// All but the constants that only parts have.
    pub fn of_main(&self, split: &Split) -> Result<Memory> {
        let mut kept = self.bytes.clone();
        for data in split.parts.iter().flat_map(|part| self.constants(part)) {
            kept[data.range()].fill(0);
        }
        for data in self.constants(&split.main) {
            kept[data.range()].copy_from_slice(data.bytes);
        }
        let packed = self.take_tables(&split.main, &mut kept)?;
        // The memory starts as zeros.
        Ok(Memory::new(&kept, &kept, LONGEST_GAPS[0], packed))
    }

    pub fn of_part(&self, part: &Contents) -> Result<Memory> {
        let mut kept = vec![0; self.bytes.len()];
        for data in self.constants(part) {
            kept[data.range()].copy_from_slice(data.bytes);
        }
        let packed = self.take_tables(part, &mut kept)?;
        // What lies in a gap is another file's constant, which may be there already.
        Ok(Memory::new(&kept, &self.bytes, LONGEST_GAPS[1], packed))
    }

    fn constants(&self, contents: &Contents) -> impl Iterator<Item = &Data<'a>> {
        let data = contents.data.iter().map(|&index| &self.links.data[index]);
        data.filter(|data| data.is_constant)
    }

    /// Unicode's case folding has a constant for each character. Side by side they are a table.
    fn runs_of_characters(&self, contents: &Contents) -> Vec<Range<usize>> {
        let is_character = |it: &&Data| matches!(it.bytes, [_, _, 0 | 1, 0]);
        let characters = self.constants(contents).filter(is_character);
        let starts = BTreeSet::from_iter(characters.map(|it| it.address as usize));
        let starts = Vec::from_iter(starts);
        let runs = starts.chunk_by(|a, b| a + 4 == *b);
        let runs = runs.map(|run| run[0]..run[0] + 4 * run.len());
        runs.filter(|run| run.len() >= LONG_TABLE).collect()
    }

    /// Packs the constants that gain by it, and takes them out of `kept`.
    fn take_tables(&self, contents: &Contents, kept: &mut [u8]) -> Result<Vec<u8>> {
        // The short ones are mostly places in the source, for panics, and tables of methods.
        let wanted = self.constants(contents);
        let wanted = wanted.filter(|it| it.bytes.len() >= LONG_TABLE || !it.targets.is_empty());
        let tables = wanted
            .map(Data::range)
            .chain(self.runs_of_characters(contents));
        let group = |length| match length {
            LONG_TABLE..VERY_LONG_TABLE => LONG_TABLE,
            _ => length,
        };
        let in_order = tables.map(|range| (group(range.len()), range.start, range.end));
        let mut packer = Packer::default();
        for (_, start, end) in BTreeSet::from_iter(in_order) {
            if packer.add(start as u32, &self.bytes[start..end]) {
                kept[start..end].fill(0);
            }
        }
        let packed = packer.bytes;
        ensure!(
            packed.len() < self.stack_top / 2,
            "the tables fill the stack"
        );
        Ok(packed)
    }
}

impl Memory {
    /// Covers the bytes of `wanted` that are not zero, with those of `source`.
    fn new(wanted: &[u8], source: &[u8], gap: usize, packed: Vec<u8>) -> Self {
        let wanted = Vec::from_iter((0..wanted.len()).filter(|&at| wanted[at] != 0));
        let runs = wanted.chunk_by(|a, b| b - a <= gap);
        let runs = runs.map(|run| (run[0] as u32, source[run[0]..=run[run.len() - 1]].to_vec()));
        Self {
            packed: packed.len(),
            segments: runs.chain([(PACKED_ADDRESS, packed)]).collect(),
        }
    }
}
