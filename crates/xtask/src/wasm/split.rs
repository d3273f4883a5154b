//! Decides what stays in a module's main file, and what goes to each of its [parts](tokenrail_parts).

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Result, ensure};
use tokenrail_parts::{NAMES, mark};
use wasmparser::ExternalKind;

use super::links::{Links, Target};
use super::module::Module;

/// What goes in one file.
#[derive(Default, Hash)]
pub(super) struct Contents {
    pub functions: BTreeSet<u32>,
    /// Indices into [`Links::data`].
    pub data: BTreeSet<usize>,
}

#[derive(Hash)]
pub(super) struct Split {
    pub main: Contents,
    /// What two of them share and the main file lacks is in both.
    pub parts: Vec<Contents>,
    /// The functions that are ways into a part, each with the part's index. Under each one's own
    /// index the main file has a stub, which calls through the table.
    pub entries: BTreeMap<u32, usize>,
    /// For each function.
    pub callees: Vec<Vec<u32>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node {
    Function(u32),
    Address(Target),
}

impl Split {
    /// `module` is what wasm-bindgen made of the one that `links` were read from.
    pub fn new(module: &Module, links: &Links, has_parts: bool) -> Result<Self> {
        let indices = || 0..module.functions.len() as u32;
        let mut this = Self {
            main: Contents::default(),
            parts: Vec::new(),
            entries: BTreeMap::new(),
            callees: indices()
                .map(|f| module.callees(f))
                .collect::<Result<_>>()?,
        };
        let part_count = if has_parts { NAMES.len() } else { 0 };
        for function in indices() {
            for &target in addresses(module, links, function) {
                let Target::Data(index) = target else {
                    continue;
                };
                let part = (0..part_count).find(|&part| links.data[index].bytes == mark(part));
                this.entries.extend(part.map(|part| (function, part)));
            }
        }

        let mut seen = HashSet::new();
        this.main = this.reach(module, links, roots(module, links)?, &mut seen);
        for (part, name) in NAMES[..part_count].iter().enumerate() {
            let entries = this.entries.iter().filter(|&(_, &own)| own == part);
            let entries: Vec<_> = entries.map(|(&entry, _)| entry).collect();
            ensure!(!entries.is_empty(), "nothing leads to the part `{name}`");
            let next = entries.iter().flat_map(|&f| this.next(module, links, f));
            let mut contents = this.reach(module, links, next.collect(), &mut seen.clone());
            contents.functions.extend(entries);
            this.parts.push(contents);
        }
        Ok(this)
    }

    fn next(&self, module: &Module, links: &Links, function: u32) -> Vec<Node> {
        let callees = self.callees[function as usize].iter();
        let addresses = addresses(module, links, function).iter();
        (callees.copied().map(Node::Function))
            .chain(addresses.copied().map(Node::Address))
            .collect()
    }

    /// All that `waiting` leads to and is not yet `seen`, short of any way into a part.
    fn reach(
        &self,
        module: &Module,
        links: &Links,
        mut waiting: Vec<Node>,
        seen: &mut HashSet<Node>,
    ) -> Contents {
        let mut contents = Contents::default();
        while let Some(node) = waiting.pop() {
            match node {
                _ if !seen.insert(node) => {}
                Node::Function(function) if self.entries.contains_key(&function) => {}
                Node::Function(function) => {
                    contents.functions.insert(function);
                    waiting.extend(self.next(module, links, function));
                }
                Node::Address(Target::Slot(slot)) => {
                    waiting.extend(module.slots.get(&slot).copied().map(Node::Function));
                }
                Node::Address(Target::Data(index)) => {
                    contents.data.insert(index);
                    waiting.extend(links.data[index].targets.iter().copied().map(Node::Address));
                }
            }
        }
        contents
    }
}

fn addresses<'a>(module: &Module, links: &'a Links, function: u32) -> &'a [Target] {
    let name = module.functions[function as usize].name;
    links.of_function.get(name).map_or(&[], Vec::as_slice)
}

/// What the main file must have.
fn roots(module: &Module, links: &Links) -> Result<Vec<Node>> {
    let mut roots = Vec::from_iter((0..module.imports.len() as u32).map(Node::Function));
    for export in &module.exports {
        let is_open = (export.kind, export.index) == (ExternalKind::Table, 0);
        ensure!(!is_open, "JavaScript could call any function in the table");
        roots.extend((export.kind == ExternalKind::Func).then_some(Node::Function(export.index)));
    }
    // wasm-bindgen renames some functions, so what those refer to could be needed anywhere.
    let names: HashSet<_> = module.functions.iter().map(|it| it.name).collect();
    let renamed = links.of_function.iter().filter(|it| !names.contains(it.0));
    roots.extend(renamed.flat_map(|it| it.1).copied().map(Node::Address));
    Ok(roots)
}
