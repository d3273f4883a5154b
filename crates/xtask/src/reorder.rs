//! Puts a wasm module's functions in the order of their names, and then drops the names.
//!
//! The copies of a generic function are nearly alike, but gzip looks back only 32 kB. Side by side
//! they cost next to nothing, which takes about a twentieth off the download.

use std::convert::Infallible;

use anyhow::Result;
use wasm_encoder::reencode::{Error, Reencode};
use wasm_encoder::{CodeSection, FunctionSection, Module};
use wasmparser::{
    CodeSectionReader, CustomSectionReader, FunctionSectionReader, KnownCustom, Name, Parser,
    Payload, TypeRef,
};

struct Order {
    /// The module's own functions, counted from 0, in their new order.
    own: Vec<usize>,
    /// The new index of every function.
    indices: Vec<u32>,
}

pub(crate) fn by_name(module: &[u8]) -> Result<Vec<u8>> {
    let (mut imports, mut names, mut sizes) = (0, Vec::new(), Vec::new());
    for payload in Parser::new(0).parse_all(module) {
        match payload? {
            Payload::ImportSection(section) => {
                for import in section.into_imports() {
                    imports += usize::from(matches!(import?.ty, TypeRef::Func(_)));
                }
            }
            Payload::FunctionSection(own) => names = vec![""; imports + own.count() as usize],
            Payload::CodeSectionEntry(body) => sizes.push(body.range().len()),
            Payload::CustomSection(section) => read_names(&section, &mut names)?,
            _ => {}
        }
    }
    let mut own = Vec::from_iter(0..names.len() - imports);
    own.sort_by_key(|&index| (names[imports + index], sizes[index]));
    let mut indices = Vec::from_iter(0..names.len() as u32);
    for (new, old) in (imports as u32..).zip(&own) {
        indices[imports + old] = new;
    }
    let mut reordered = Module::new();
    Order { own, indices }.parse_core_module(&mut reordered, Parser::new(0), module)?;
    let reordered = reordered.finish();
    wasmparser::validate(&reordered)?;
    Ok(reordered)
}

fn read_names<'a>(section: &CustomSectionReader<'a>, names: &mut [&'a str]) -> Result<()> {
    let KnownCustom::Name(lists) = section.as_known() else {
        return Ok(());
    };
    for list in lists {
        if let Name::Function(functions) = list? {
            for function in functions {
                let function = function?;
                // A hash at the end would shuffle the copies.
                let unhashed = function.name.rsplit_once("::h");
                let name = unhashed.map_or(function.name, |parts| parts.0);
                names[function.index as usize] = name.trim_start_matches(['<', '&']);
            }
        }
    }
    Ok(())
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
        module: &mut Module,
        section: CustomSectionReader<'_>,
    ) -> Result<(), Error> {
        if section.name() != "name" {
            module.section(&self.custom_section(section)?);
        }
        Ok(())
    }
}
