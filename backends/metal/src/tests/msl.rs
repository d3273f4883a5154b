//! Reads what a kernel's MSL asks of the host, by the rules of the language's specification and
//! without naga's help.

use std::collections::HashMap;

/// An argument of a kernel function, other than a built-in one.
#[derive(Debug)]
pub(super) struct Parameter {
    /// `constant`, `device` or `threadgroup`.
    pub(super) space: String,
    pub(super) name: String,
    /// Of its type. An array of unknown length has one element.
    pub(super) bytes: u64,
    /// From `[[buffer(index)]]`.
    pub(super) index: Option<usize>,
}

pub(super) struct Signature {
    pub(super) parameters: Vec<Parameter>,
    pub(super) max_threads: u32,
    /// The array that each member of the last buffer is the size of, if it is used.
    pub(super) sized: Vec<Option<String>>,
}

/// The size and the alignment of each type that the source declares.
#[derive(Default)]
struct Types(HashMap<String, [u64; 2]>);

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

impl Types {
    fn of(source: &str) -> Self {
        let (mut types, mut lines) = (Self::default(), source.lines());
        while let Some(line) = lines.next() {
            if let Some(alias) = line.strip_prefix("typedef ") {
                let (name, layout) = types.declared(alias);
                types.0.insert(name, layout);
            } else if let Some(name) = between(line, "struct ", " {") {
                let members: Vec<_> = lines.by_ref().take_while(|&line| line != "};").collect();
                // One of naga's helpers is a template, which no argument has.
                if !members.iter().any(|member| member.contains("template")) {
                    types.0.insert(name.to_owned(), types.laid_out(&members));
                }
            }
        }
        types
    }

    fn laid_out(&self, members: &[&str]) -> [u64; 2] {
        let (mut end, mut widest) = (0u64, 1);
        for member in members {
            let (_, [size, alignment]) = self.declared(member);
            (end, widest) = (
                end.next_multiple_of(alignment) + size,
                widest.max(alignment),
            );
        }
        [end.next_multiple_of(widest), widest]
    }

    /// From `TYPE NAME;` or `TYPE NAME[COUNT];`.
    fn declared(&self, text: &str) -> (String, [u64; 2]) {
        let (kind, name) = text.trim().split_once(' ').unwrap();
        let count = between(name, "[", "]").map_or(1, |count| count.parse().unwrap());
        let (name, [size, alignment]) = (name.split(['[', ';']).next(), self.layout(kind));
        (name.unwrap().to_owned(), [count * size, alignment])
    }

    fn layout(&self, kind: &str) -> [u64; 2] {
        if let Some(&layout) = self.0.get(kind) {
            return layout;
        }
        let kind = kind.trim_start_matches("metal::");
        // Only a thread's own variables are such matrices, so their size is of no account.
        if kind.starts_with("simdgroup_") {
            return [1, 1];
        }
        let unpacked = kind.trim_start_matches("packed_");
        let (scalar, sides) =
            unpacked.split_at(unpacked.find(char::is_numeric).unwrap_or(unpacked.len()));
        let scalar = match scalar {
            "char" | "bool" => 1,
            "half" => 2,
            "float" | "int" | "uint" | "atomic_uint" => 4,
            other => panic!("the layout of `{other}` is unknown"),
        };
        let mut sides = sides.rsplit('x').map(|side| side.parse().unwrap_or(1u64));
        let (length, columns) = (sides.next().unwrap(), sides.next().unwrap_or(1));
        let vector = scalar * length.next_power_of_two();
        match kind == unpacked {
            true => [columns * vector, vector],
            false => [length * scalar, scalar],
        }
    }
}

impl Signature {
    pub(super) fn of(source: &str, entry: &str) -> Self {
        let types = Types::of(source);
        let list = between(source, &format!("kernel void {entry}(\n"), "\n) {").unwrap();
        let parameter = |line: &str| {
            let (kind, rest) = line.trim_start_matches([',', ' ']).split_once("& ")?;
            let mut words = kind.split(' ').filter(|&word| word != "const");
            Some(Parameter {
                space: words.next().unwrap().to_owned(),
                bytes: types.layout(words.next().unwrap())[0],
                name: rest.split(' ').next().unwrap().to_owned(),
                index: between(rest, "[[buffer(", ")]]").map(|index| index.parse().unwrap()),
            })
        };
        let members = between(source, "struct _mslBufferSizes {", "};").unwrap_or_default();
        let array_of = |member: &str| {
            let member = between(member, "uint ", ";")?;
            Some(indexed_by(source, &format!("_buffer_sizes.{member} ")))
        };
        let max_threads = between(source, "[[max_total_threads_per_threadgroup(", ")]]");
        Self {
            parameters: list.lines().filter_map(parameter).collect(),
            max_threads: max_threads.unwrap().parse().unwrap(),
            sized: members.lines().filter_map(array_of).collect(),
        }
    }
}

/// Each load and store of a SIMD-group matrix, sorted. MSL takes only a pointer to the matrix's own
/// scalar, so each has to point into an array of those.
pub(super) fn matrix_moves(source: &str) -> Vec<String> {
    let describe = |line: &str| {
        let (kind, call) = match line.split_once("NagaCooperativeLoad(&") {
            Some((_, call)) => ("load", call),
            None => (
                "store",
                line.split_once("simdgroup_store(")?.1.split_once('&')?.1,
            ),
        };
        let array = call.split_once(".inner[")?.0;
        let holder = source
            .split_once(&format!("& {array}"))?
            .0
            .rsplit(' ')
            .next()?;
        let scalar = between(source, &format!("struct {holder} {{\n    "), " inner[")?;
        let rest = between(call, "], ", ");")?;
        let rest = rest.replace(", false", "").replace("true", "transposed");
        Some(format!("{kind} {scalar}, stride {rest}"))
    };
    let mut moves: Vec<_> = source.lines().filter_map(describe).collect();
    moves.sort();
    moves
}

/// The array whose index the first use of `size` clamps.
fn indexed_by(source: &str, size: &str) -> Option<String> {
    let before = source.split_once(size)?.0;
    let mut depth = 0;
    let bracket = before.rfind(|c| {
        depth += i32::from(c == ']') - i32::from(c == '[');
        depth < 0
    })?;
    let name = before[..bracket].rsplit(|c: char| !c.is_alphanumeric() && c != '_');
    name.map(str::to_owned).next()
}

#[test]
fn layouts_are_those_of_the_specification() {
    let source = "struct A {\n    metal::float2x4 m;\n    float f;\n};\n\
        struct B {\n    char c[3];\n    metal::packed_float3 p;\n    A inner[2];\n};\n\
        typedef metal::uint3 C[1];\n";
    let types = Types::of(source);
    let layouts = ["A", "B", "C"].map(|name| types.layout(name));
    assert_eq!(layouts, [[48, 16], [112, 16], [16, 16]]);
}
