//! Translates every kernel that some plan needs, and holds each dispatch's arguments to the MSL.

use std::collections::HashMap;
use std::fs;
use std::sync::Arc;

use pollster::block_on;
use tokenrail_dispatch::{Allocation, Dispatch, Program};
use tokenrail_error::Result;
use tokenrail_models::{LoadOptions, Model, Shape, Source};
use tokenrail_plan::{CacheFormat, Plan};
use tokenrail_shaders::{Kernel, Matmul, Tiling, binding};
use tokenrail_test_support::{Folder, fixture};

use super::msl::{Signature, matrix_moves};
use crate::call::{Argument, arguments};
use crate::device::Abilities;
use crate::translate::{Translation, translate};

// The least that a Mac offers, from Apple's Metal feature set tables.
const MAX_BUFFERS: usize = 31;
const MAX_THREADS: u32 = 1024;
const MAX_THREADGROUP_BYTES: u32 = 32 << 10;
const MAX_INLINE_BYTES: u64 = 4 << 10;
const CONSTANT_ALIGNMENT: u64 = 256;

/// Those of the conformance suite, of each tiny model, and of real models' shapes.
fn plans() -> Vec<Arc<Plan>> {
    let mut plans: Vec<_> = tokenrail_conformance::plans().map(Result::unwrap).collect();
    for entry in fs::read_dir(fixture("families")).unwrap() {
        let mut files = Folder(entry.unwrap().path());
        if files.0.is_dir() {
            let options = LoadOptions::default();
            let model = block_on(Model::open(&mut files, &Source::Folder, &options)).unwrap();
            plans.push(Arc::clone(model.plan()));
        }
    }
    for cache in [CacheFormat::Q16, CacheFormat::Q8] {
        let plan = |shape: &Shape| shape.plan(None, cache, 8192).unwrap();
        plans.extend(Shape::ALL.iter().map(plan));
    }
    plans
}

/// The name of the variable at each binding number, from the text of the WGSL.
fn declared(wgsl: &str) -> HashMap<u32, String> {
    let declaration = |line: &str| {
        let (number, rest) = line.split_once("@binding(")?.1.split_once(')')?;
        let terms = number
            .split('+')
            .map(|term| term.trim().parse::<u32>().unwrap());
        let name = rest.split_once("> ")?.1.split_once(':')?.0;
        Some((terms.sum(), name.to_owned()))
    };
    wgsl.lines().filter_map(declaration).collect()
}

/// Inputs and results lie a token after another, and weights a row after another, which for the right
/// side of a product is its transpose. The sums are floats.
fn check_matrices(source: &str) {
    let expected = [
        "load float, stride N",
        "load half, stride K",
        "load half, stride K, transposed",
        "store float, stride TOKENS",
    ];
    assert_eq!(matrix_moves(source), expected);
    let product = "simdgroup_float8x8 d;\n    simdgroup_multiply_accumulate(d,a,b,c);";
    assert!(source.contains(product));
}

struct Variant {
    translation: Translation,
    signature: Signature,
    names: HashMap<u32, String>,
}

impl Variant {
    /// Checks what is the same for each dispatch.
    fn new(kernel: &Kernel) -> Self {
        let translation = translate(kernel).unwrap_or_else(|error| panic!("{kernel:?}: {error}"));
        let signature = Signature::of(&translation.source, &translation.entry);
        let threads: u32 = translation.threads.iter().product();
        assert!(
            threads == signature.max_threads && threads <= MAX_THREADS,
            "{kernel:?}"
        );

        // Without an attribute, such arguments are numbered in order.
        let shared = signature
            .parameters
            .iter()
            .filter(|p| p.space == "threadgroup");
        let wanted: Vec<_> = shared
            .map(|p| p.bytes.next_multiple_of(16) as u32)
            .collect();
        assert_eq!(translation.threadgroup, wanted, "{kernel:?}");
        assert!(
            wanted.iter().sum::<u32>() <= MAX_THREADGROUP_BYTES,
            "{kernel:?}"
        );
        let has_matrices = matches!(kernel, Kernel::Linear(it)
            if matches!(it.tiling, Tiling::Matmul { variant: Matmul::Matrices(_), .. }));
        assert_eq!(translation.source.contains("simdgroup_load"), has_matrices);
        if has_matrices {
            check_matrices(&translation.source);
        }
        Self {
            translation,
            signature,
            names: declared(&kernel.source()),
        }
    }

    /// The binding number of a name in the MSL, where naga may have added `_` or `_1` to it.
    fn number_of(&self, name: &str) -> u32 {
        let stem = name.rsplit_once('_').map_or(name, |(stem, _)| stem);
        let find = |name| self.names.iter().find(|(_, declared)| *declared == name);
        *find(name)
            .or(find(stem))
            .unwrap_or_else(|| panic!("no `{name}`"))
            .0
    }

    fn check(&self, dispatch: &Dispatch, allocations: &[Allocation]) {
        let set = arguments(dispatch, &self.translation, allocations).unwrap();
        assert!(set.len() <= MAX_BUFFERS);
        let bound = |name| {
            let number = self.number_of(name);
            dispatch
                .bindings
                .iter()
                .find(|binding| binding.number == number)
        };
        let bytes_of = |name| {
            let binding = bound(name).unwrap();
            let rest = allocations[binding.memory.0].bytes - binding.offset;
            binding.size.map_or(rest, u64::from)
        };

        let mut buffers = 0;
        for parameter in self
            .signature
            .parameters
            .iter()
            .filter(|p| p.space != "threadgroup")
        {
            let (name, about) = (parameter.name.as_str(), (&dispatch.kernel, parameter));
            match &set[parameter.index.unwrap()] {
                Argument::Buffer(memory, offset) => {
                    let binding = bound(name).unwrap();
                    assert_eq!(
                        (*memory, *offset),
                        (binding.memory, binding.offset),
                        "{about:?}"
                    );
                    assert!(offset.is_multiple_of(CONSTANT_ALIGNMENT), "{about:?}");
                    assert!(bytes_of(name) >= parameter.bytes, "{about:?}");
                    buffers += 1;
                }
                Argument::Words(words) => {
                    let (room, bytes) =
                        (parameter.bytes..=MAX_INLINE_BYTES, 4 * words.len() as u64);
                    assert!(
                        room.contains(&bytes) && parameter.space == "constant",
                        "{about:?}"
                    );
                    if name != "_buffer_sizes" {
                        assert_eq!(self.number_of(name), binding::SHAPE, "{about:?}");
                        assert!(words.starts_with(&dispatch.shape), "{about:?}");
                        continue;
                    }
                    for (array, &size) in self.signature.sized.iter().zip(words) {
                        let wanted = array.as_deref().map_or(0, bytes_of);
                        assert_eq!(u64::from(size), wanted, "{about:?}: {array:?}");
                    }
                }
            }
        }
        assert_eq!(buffers, dispatch.bindings.len(), "{:?}", dispatch.kernel);
    }
}

#[test]
fn each_variant_is_translated_and_gets_what_its_msl_asks_for() {
    let mut variants = HashMap::new();
    for plan in plans() {
        for is_apple7 in [false, true] {
            let abilities = Abilities {
                has_simd_sums: is_apple7,
                has_simd_matrices: is_apple7,
                max_buffer: 1 << 30,
                free_bytes: u64::MAX,
            };
            let program = Program::new(Arc::clone(&plan), abilities.tuning()).unwrap();
            for dispatch in &program.dispatches {
                let variant = variants.entry(dispatch.kernel.clone());
                let variant = variant.or_insert_with_key(Variant::new);
                variant.check(dispatch, &program.allocations);
            }
        }
    }
    assert!(variants.len() > 200, "only {} variants", variants.len());
}
