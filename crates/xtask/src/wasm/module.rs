//! A wasm module, read as far as splitting and rewriting it need.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use wasmparser::{
    BinaryReader, ConstExpr, DataKind, ElementItems, ElementKind, Export, FunctionBody, Global,
    Import, KnownCustom, MemoryType, Name, Operator, Parser, Payload, TableType, TypeRef,
    TypeSectionReader,
};

/// Some of the memory's first contents.
pub(super) struct Segment<'a> {
    pub name: &'a str,
    pub address: u32,
    pub bytes: &'a [u8],
    /// Where the bytes are in the file.
    pub offset: usize,
}

pub(super) struct Function<'a> {
    pub name: &'a str,
    pub signature: u32,
    /// An imported one has none.
    pub body: Option<FunctionBody<'a>>,
}

#[derive(Default)]
pub(super) struct Module<'a> {
    pub types: Option<TypeSectionReader<'a>>,
    /// All are functions.
    pub imports: Vec<Import<'a>>,
    pub functions: Vec<Function<'a>>,
    /// The first is that of functions.
    pub tables: Vec<TableType>,
    pub memories: Vec<MemoryType>,
    pub globals: Vec<Global<'a>>,
    pub exports: Vec<Export<'a>>,
    /// The function in each slot of the first table.
    pub slots: BTreeMap<u32, u32>,
    pub segments: Vec<Segment<'a>>,
}

impl<'a> Module<'a> {
    /// Refuses what a rewrite would lose.
    pub fn parse(file: &'a [u8]) -> Result<Self> {
        let (mut this, mut bodies) = (Self::default(), 0);
        let function = |signature| Function {
            name: "",
            signature,
            body: None,
        };
        for payload in Parser::new(0).parse_all(file) {
            match payload? {
                Payload::TypeSection(types) => this.types = Some(types),
                Payload::ImportSection(imports) => {
                    for import in imports.into_imports() {
                        let import = import?;
                        let TypeRef::Func(signature) = import.ty else {
                            bail!("the import `{}` is not a function", import.name);
                        };
                        this.functions.push(function(signature));
                        this.imports.push(import);
                    }
                }
                Payload::FunctionSection(signatures) => {
                    for signature in signatures {
                        this.functions.push(function(signature?));
                    }
                }
                Payload::TableSection(tables) => {
                    for table in tables {
                        this.tables.push(table?.ty);
                    }
                }
                Payload::MemorySection(all) => this.memories = collect(all)?,
                Payload::GlobalSection(all) => this.globals = collect(all)?,
                Payload::ExportSection(all) => this.exports = collect(all)?,
                Payload::ElementSection(elements) => {
                    for element in elements {
                        let element = element?;
                        this.read_slots(element.kind, element.items)?;
                    }
                }
                Payload::CodeSectionEntry(body) => {
                    this.functions[this.imports.len() + bodies].body = Some(body);
                    bodies += 1;
                }
                Payload::DataSection(segments) => {
                    for segment in segments {
                        let segment = segment?;
                        let DataKind::Active { offset_expr, .. } = segment.kind else {
                            bail!("a data segment is passive");
                        };
                        this.segments.push(Segment {
                            name: "",
                            address: constant(&offset_expr)?,
                            bytes: segment.data,
                            offset: segment.range.end - segment.data.len(),
                        });
                    }
                }
                Payload::CustomSection(section) => this.read_names(section.as_known())?,
                Payload::Version { .. }
                | Payload::DataCountSection { .. }
                | Payload::CodeSectionStart { .. }
                | Payload::End(_) => {}
                other => bail!("a section was not expected: {other:?}"),
            }
        }
        Ok(this)
    }

    /// The functions that one calls by name.
    pub fn callees(&self, function: u32) -> Result<Vec<u32>> {
        let mut callees = Vec::new();
        let Some(body) = &self.functions[function as usize].body else {
            return Ok(callees);
        };
        for operator in body.get_operators_reader()? {
            if let Operator::Call { function_index }
            | Operator::ReturnCall { function_index }
            | Operator::RefFunc { function_index } = operator?
            {
                callees.push(function_index);
            }
        }
        Ok(callees)
    }

    fn read_slots(&mut self, kind: ElementKind, items: ElementItems) -> Result<()> {
        let ElementKind::Active {
            table_index: None | Some(0),
            offset_expr,
        } = kind
        else {
            bail!("an element segment is not for the table of functions");
        };
        let ElementItems::Functions(functions) = items else {
            bail!("an element segment holds expressions");
        };
        let slots = constant(&offset_expr)?..;
        self.slots.extend(slots.zip(collect(functions)?));
        Ok(())
    }

    fn read_names(&mut self, section: KnownCustom<'a>) -> Result<()> {
        let KnownCustom::Name(lists) = section else {
            return Ok(());
        };
        for list in lists {
            match list? {
                Name::Function(names) => (collect(names)?.into_iter())
                    .for_each(|it| self.functions[it.index as usize].name = it.name),
                Name::Data(names) => (collect(names)?.into_iter())
                    .for_each(|it| self.segments[it.index as usize].name = it.name),
                _ => {}
            }
        }
        Ok(())
    }
}

pub(super) fn collect<T>(items: impl IntoIterator<Item = wasmparser::Result<T>>) -> Result<Vec<T>> {
    Ok(items.into_iter().collect::<Result<_, _>>()?)
}

pub(super) fn constant(expression: &ConstExpr) -> Result<u32> {
    const I32_CONST: u8 = 0x41;
    let mut reader: BinaryReader = expression.get_binary_reader();
    ensure!(reader.read_u8()? == I32_CONST, "a constant was expected");
    Ok(reader.read_var_i32()?.cast_unsigned())
}
