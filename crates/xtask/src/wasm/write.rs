//! Writes the files of a split module.
//!
//! A part imports the main file's memory, tables and globals, and the functions of it that it calls.
//! Those it names by their slots in the table, which cost the main file less than exports would.
//! Its own segments fill in its constants and its slots of the table.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::convert::Infallible;

use anyhow::{Context, Result, ensure};
use tokenrail_parts::UNPACK_EXPORT;
use wasm_encoder::reencode::{self, Reencode, RoundtripReencoder as Same};
use wasm_encoder::{
    CodeSection, ConstExpr, DataSection, ElementSection, Elements, EntityType, ExportKind,
    ExportSection, Function, FunctionSection, GlobalSection, ImportSection, MemorySection,
    StartSection, TableSection, TypeSection,
};
use wasmparser::FuncType;

use super::memory::{Memory, PACKED_ADDRESS};
use super::module::{Module, collect};
use super::split::{Contents, Split};
use super::uniform;

/// What `web/ts/parts.ts` calls the main file's exports.
const MAIN: &str = "main";

pub(super) struct Writer<'a> {
    module: &'a Module<'a>,
    split: &'a Split,
    signatures: Vec<FuncType>,
    unpack: u32,
    /// The slots that the main file fills.
    slots: BTreeMap<u32, u32>,
    /// One of them for each function that a part calls.
    lent: BTreeMap<u32, u32>,
    /// The length of the table.
    slot_count: u32,
    /// The name of the memory, and of the script's imports. It differs between builds, so a stale file
    /// fails to link.
    stamp: &'a str,
}

/// The index in one file of each function that it has or imports.
struct Indices(HashMap<u32, u32>);

impl Indices {
    fn new<'a>(functions: impl Iterator<Item = &'a u32>) -> Self {
        Self(functions.copied().zip(0..).collect())
    }
}

impl Reencode for Indices {
    type Error = Infallible;

    fn function_index(&mut self, old: u32) -> Result<u32, reencode::Error> {
        Ok(self.0[&old])
    }
}

/// Those that differ between the main file and a part.
#[derive(Default)]
struct Sections {
    imports: ImportSection,
    functions: FunctionSection,
    tables: TableSection,
    memories: MemorySection,
    globals: GlobalSection,
    exports: ExportSection,
    code: CodeSection,
}

impl<'a> Writer<'a> {
    pub fn new(module: &'a Module, split: &'a Split, stamp: &'a str) -> Result<Self> {
        let types = module.types.clone().context("there are no types")?;
        let unpack = module.exports.iter().find(|it| it.name == UNPACK_EXPORT);
        let mut this = Self {
            slots: module.slots.clone(),
            lent: BTreeMap::new(),
            slot_count: module.tables[0].initial as u32 + split.entries.len() as u32,
            module,
            split,
            signatures: collect(types.into_iter_err_on_gc_types())?,
            unpack: unpack.context("`tokenrail-parts` is not linked")?.index,
            stamp,
        };
        let lent = BTreeSet::from_iter(split.parts.iter().flat_map(|part| this.borrowed(part)));
        let known = HashMap::<_, _>::from_iter(module.slots.iter().map(|(&at, &it)| (it, at)));
        for function in lent {
            let slot = known.get(&function).copied().unwrap_or(this.slot_count);
            this.slot_count = this.slot_count.max(slot + 1);
            this.slots.insert(slot, function);
            this.lent.insert(function, slot);
        }
        Ok(this)
    }

    /// wasm-bindgen's script, with the imports named as in the main file. Its own names end in hashes,
    /// which don't compress.
    pub fn script(&self, mut script: String) -> Result<String> {
        let mut rename = |old: &str, new: &str| {
            ensure!(
                script.matches(old).count() == 1,
                "`{old}` is not in the script once"
            );
            script = script.replace(old, new);
            Ok(())
        };
        for (index, import) in self.module.imports.iter().enumerate() {
            rename(&format!(" {}:", import.name), &format!(" {index}:"))?;
        }
        if let Some(import) = self.module.imports.first() {
            rename(
                &format!("{:?}:", import.module),
                &format!("{:?}:", self.stamp),
            )?;
        }
        Ok(script)
    }

    pub fn main(&self, memory: &Memory) -> Result<Vec<u8>> {
        let (module, own) = (self.module, &self.split.main.functions);
        let mut indices = Indices::new(own.iter().chain(self.split.entries.keys()));
        let mut sections = Sections::default();
        for (index, import) in module.imports.iter().enumerate() {
            let kind = Same.entity_type(import.ty)?;
            (sections.imports).import(self.stamp, &index.to_string(), kind);
        }
        self.copy(own, &mut indices, &mut sections)?;
        for (slot, entry) in self.entry_slots() {
            let signature = module.functions[entry as usize].signature;
            sections.functions.function(signature);
            sections.code.function(&self.stub(signature, slot));
        }
        for (index, &table) in module.tables.iter().enumerate() {
            let mut table = Same.table_type(table)?;
            if index == 0 {
                table.minimum = self.slot_count.into();
                table.maximum = Some(table.minimum);
            }
            sections.tables.table(table);
        }
        for &memory in &module.memories {
            sections.memories.memory(memory.into());
        }
        for global in &module.globals {
            indices.parse_global(&mut sections.globals, global.clone())?;
        }
        for &export in &module.exports {
            indices.parse_export(&mut sections.exports, export)?;
        }
        if !self.split.parts.is_empty() {
            for (name, kind, index, _) in self.shared()? {
                sections.exports.export(&name, kind, index);
            }
        }
        self.finish(sections, &indices, self.slots.clone(), memory)
    }

    pub fn part(&self, part: &Contents, memory: &Memory) -> Result<Vec<u8>> {
        let (borrowed, mut sections) = (self.borrowed(part), Sections::default());
        let mut indices = Indices::new(borrowed.iter().chain(&part.functions));
        for &function in &borrowed {
            let kind = EntityType::Function(self.module.functions[function as usize].signature);
            (sections.imports).import(MAIN, &self.lent[&function].to_string(), kind);
        }
        for (name, .., kind) in self.shared()? {
            sections.imports.import(MAIN, &name, kind);
        }
        self.copy(&part.functions, &mut indices, &mut sections)?;
        let slots = self.module.slots.clone().into_iter();
        let mut slots = BTreeMap::from_iter(slots.chain(self.entry_slots()));
        slots.retain(|_, function| part.functions.contains(function));
        self.finish(sections, &indices, slots, memory)
    }

    /// The main file's functions that a part calls.
    fn borrowed(&self, part: &Contents) -> BTreeSet<u32> {
        let callees = part.functions.iter();
        let callees = callees.flat_map(|&function| &self.split.callees[function as usize]);
        let others = callees.filter(|callee| !part.functions.contains(callee));
        others.copied().chain([self.unpack]).collect()
    }

    /// All else that a part imports.
    fn shared(&self) -> Result<Vec<(String, ExportKind, u32, EntityType)>> {
        let (module, mut shared) = (self.module, Vec::new());
        let memory = EntityType::Memory(module.memories[0].into());
        shared.push((self.stamp.to_owned(), ExportKind::Memory, 0, memory));
        for (index, &table) in (0..).zip(&module.tables) {
            let mut table = Same.table_type(table)?;
            table.maximum = None;
            shared.push((format!("t{index}"), ExportKind::Table, index, table.into()));
        }
        for (index, global) in (0..).zip(&module.globals) {
            let kind = Same.global_type(global.ty)?.into();
            shared.push((format!("g{index}"), ExportKind::Global, index, kind));
        }
        Ok(shared)
    }

    /// A new slot for each way into a part.
    fn entry_slots(&self) -> impl Iterator<Item = (u32, u32)> {
        (self.module.tables[0].initial as u32..).zip(self.split.entries.keys().copied())
    }

    fn stub(&self, signature: u32, slot: u32) -> Function {
        let mut stub = Function::new([]);
        let mut code = stub.instructions();
        for parameter in 0..self.signatures[signature as usize].params().len() {
            code.local_get(parameter as u32);
        }
        code.i32_const(slot as i32)
            .call_indirect(0, signature)
            .end();
        stub
    }

    fn copy(&self, own: &BTreeSet<u32>, indices: &mut Indices, to: &mut Sections) -> Result<()> {
        for function in own.iter().map(|&it| &self.module.functions[it as usize]) {
            if let Some(body) = &function.body {
                to.functions.function(function.signature);
                let parameters = self.signatures[function.signature as usize].params().len();
                uniform::copy(body, parameters, indices, &mut to.code)?;
            }
        }
        Ok(())
    }

    /// Adds the segments, and a start function that unpacks the tables.
    fn finish(
        &self,
        mut sections: Sections,
        indices: &Indices,
        slots: BTreeMap<u32, u32>,
        memory: &Memory,
    ) -> Result<Vec<u8>> {
        let mut types = TypeSection::new();
        for signature in &self.signatures {
            types.ty().func_type(&Same.func_type(signature.clone())?);
        }
        sections.functions.function(types.len());
        types.ty().function([], []);
        let mut start = Function::new([]);
        (start.instructions().i32_const(PACKED_ADDRESS as i32))
            .i32_const(memory.packed as i32)
            .call(indices.0[&self.unpack])
            .end();
        sections.code.function(&start);

        let (mut elements, mut data) = (ElementSection::new(), DataSection::new());
        let slots = slots.iter();
        let slots = slots.filter_map(|(&slot, function)| Some((slot, *indices.0.get(function)?)));
        for run in Vec::from_iter(slots).chunk_by(|a, b| a.0 + 1 == b.0) {
            let functions = Elements::Functions(run.iter().map(|it| it.1).collect());
            elements.active(None, &ConstExpr::i32_const(run[0].0 as i32), functions);
        }
        for (address, bytes) in &memory.segments {
            data.active(0, &ConstExpr::i32_const(*address as i32), bytes.clone());
        }

        let mut file = wasm_encoder::Module::new();
        (file.section(&types).section(&sections.imports))
            .section(&sections.functions)
            .section(&sections.tables)
            .section(&sections.memories)
            .section(&sections.globals)
            .section(&sections.exports)
            .section(&StartSection {
                function_index: indices.0.len() as u32,
            })
            .section(&elements)
            .section(&sections.code)
            .section(&data);
        Ok(file.finish())
    }
}
