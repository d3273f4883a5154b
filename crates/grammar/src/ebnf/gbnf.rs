//! Lowers GBNF.
//!
//! GBNF has no terminals: it spells everything out by the character. Matched that way, each byte
//! of each token would go through the parser. So whatever isn't recursive is folded into regular
//! expressions, which become lexemes.

use regex_syntax::hir::{Class, Hir};
use tokenrail_error::{Code, Result};

use super::{Expr, check_start, gbnf_syntax, repeat};
use crate::collections::IndexMap;
use crate::ir::{Ir, Symbol};
use crate::limits::NESTING;
use crate::regex::{self, RegexCompiler};

/// The largest rule that is copied into its users, and the largest repetition that is unrolled.
const COPIED_SIZE: usize = 5_000;
const UNROLLED_SIZE: usize = 200_000;

#[derive(Clone)]
struct Regular {
    hir: Hir,
    /// About the number of automaton states.
    size: usize,
    depth: usize,
}

#[derive(Clone)]
enum Part {
    Regular(Regular),
    Symbol(Symbol),
}

struct Lowering<'a> {
    ir: &'a mut Ir,
    regexes: &'a RegexCompiler,
    rules: IndexMap<&'a str, Part>,
}

/// Adds the grammar to `ir`, and returns its rule `root`.
pub(crate) fn compile(
    ir: &mut Ir,
    regexes: &RegexCompiler,
    source: &str,
    warnings: &mut Vec<String>,
) -> Result<Symbol> {
    let mut definitions = IndexMap::default();
    let mut repeated = None;
    for (name, body, place) in gbnf_syntax::parse(source)? {
        repeated = repeated.or(definitions
            .insert(name, (body, place))
            .map(|_| (name, place)));
    }
    warnings.extend(repeated.map(|(name, place)| {
        format!("{place}: `{name}` is defined again, and only the last definition of a rule counts")
    }));
    let Some((root, _, &(_, place))) = definitions.get_full("root") else {
        return Err(
            Code::ConstraintInvalid.error("the grammar has no rule `root`; add `root ::= ...`")
        );
    };

    let mut uses = Vec::new();
    for (body, _) in definitions.values() {
        let mut used = Vec::new();
        let mut unvisited = vec![body];
        while let Some(expr) = unvisited.pop() {
            match expr {
                Expr::Name(name, _, place) => {
                    used.push(definitions.get_index_of(name).ok_or_else(|| {
                        place.invalid(format!("the rule `{name}` is never defined"))
                    })?)
                }
                Expr::Sequence(inner) | Expr::Choice(inner) => unvisited.extend(inner.iter().rev()),
                Expr::Repeat(inner, _) => unvisited.push(inner),
                _ => {}
            }
        }
        uses.push(used);
    }

    let declared: Vec<_> = definitions.keys().map(|_| ir.declare()).collect();
    let rules = definitions
        .keys()
        .zip(&declared)
        .map(|(&name, &rule)| (name, Part::Symbol(Symbol::Rule(rule))))
        .collect();
    let mut lowering = Lowering { ir, regexes, rules };
    for (index, is_recursive) in callees_first(&uses, root) {
        let (body, place) = &definitions[index];
        match lowering.lower(body).map_err(|error| place.of(error))? {
            Part::Regular(regular)
                if regular.size <= COPIED_SIZE && !is_recursive && index != root =>
            {
                lowering.rules[index] = Part::Regular(regular)
            }
            part => {
                let symbol = lowering.symbol(part).map_err(|error| place.of(error))?;
                lowering.ir.define(declared[index], vec![vec![symbol]]);
                let name = definitions.keys()[index].into();
                lowering.ir.names.push((declared[index], name));
            }
        }
    }
    check_start(ir, Symbol::Rule(declared[root]), place)
}

/// The rules that `root` reaches, each after those it uses, and whether one of them used it back.
fn callees_first(uses: &[Vec<usize>], root: usize) -> Vec<(usize, bool)> {
    let mut met = vec![0usize; uses.len()];
    let mut order = Vec::new();
    let mut path = vec![(root, uses[root].iter())];
    met[root] = 1;
    while let Some((rule, callees)) = path.last_mut() {
        let Some(&callee) = callees.next() else {
            order.push((*rule, met[*rule] > 1));
            path.pop();
            continue;
        };
        met[callee] += 1;
        if met[callee] == 1 {
            path.push((callee, uses[callee].iter()));
        }
    }
    order
}

impl Regular {
    fn join(parts: Vec<Self>, join: fn(Vec<Hir>) -> Hir) -> Self {
        let size = parts.iter().map(|part| part.size).sum::<usize>().max(1);
        let depth =
            parts.iter().map(|part| part.depth).max().unwrap_or(0) + usize::from(parts.len() > 1);
        Self {
            hir: join(parts.into_iter().map(|part| part.hir).collect()),
            size,
            depth,
        }
    }
}

impl Lowering<'_> {
    fn symbol(&mut self, part: Part) -> Result<Symbol> {
        match part {
            Part::Symbol(symbol) => Ok(symbol),
            Part::Regular(regular) => self
                .ir
                .add_lexeme(self.regexes.compile_hir(&regular.hir)?)
                .map(Symbol::Lexeme),
        }
    }

    fn lower(&mut self, expr: &Expr<'_>) -> Result<Part> {
        let leaf = |hir, size| {
            Ok(Part::Regular(Regular {
                hir,
                size,
                depth: 0,
            }))
        };
        match expr {
            Expr::Text(text) | Expr::Pattern(text, _) => {
                leaf(Hir::literal(text.as_bytes()), 1 + text.len())
            }
            Expr::Class(class) => {
                let size = class
                    .iter()
                    .map(|range| if range.end().is_ascii() { 1 } else { 10 })
                    .sum::<usize>();
                leaf(Hir::class(Class::Unicode(class.clone())), 1 + size)
            }
            Expr::Name(name, ..) => {
                let part = self.rules[name].clone();
                self.ir.charge(if let Part::Regular(regular) = &part {
                    regular.size
                } else {
                    1
                })?;
                Ok(part)
            }
            Expr::Sequence(parts) => self.combine(parts, true),
            Expr::Choice(options) => self.combine(options, false),
            Expr::Repeat(item, times) => {
                let copies = times.max.unwrap_or(times.min).max(1) as usize;
                match self.lower(item)? {
                    Part::Regular(Regular { hir, size, depth })
                        if size.saturating_mul(copies) <= UNROLLED_SIZE && depth < NESTING =>
                    {
                        Ok(Part::Regular(Regular {
                            hir: regex::repeat(hir, times.min, times.max),
                            size: size * copies,
                            depth: depth + 1,
                        }))
                    }
                    part => {
                        let item = self.symbol(part)?;
                        repeat(self.ir, item, *times).map(Part::Symbol)
                    }
                }
            }
        }
    }

    /// Lowers a sequence or a choice, joining each run of regular members into one.
    fn combine(&mut self, members: &[Expr<'_>], is_sequence: bool) -> Result<Part> {
        let join = if is_sequence {
            Hir::concat
        } else {
            Hir::alternation
        };
        let (mut parts, mut run, mut run_size) = (Vec::new(), Vec::new(), 0);
        for member in members {
            let part = self.lower(member)?;
            let joins = matches!(&part, Part::Regular(regular) if regular.depth < NESTING);
            if !run.is_empty() && (is_sequence && !joins || run_size > UNROLLED_SIZE) {
                parts.push(Part::Regular(Regular::join(std::mem::take(&mut run), join)));
                run_size = 0;
            }
            match part {
                Part::Regular(regular) if joins => {
                    run_size += regular.size;
                    run.push(regular);
                }
                other => parts.push(other),
            }
        }
        if !run.is_empty() || parts.is_empty() {
            parts.push(Part::Regular(Regular::join(run, join)));
        }
        if parts.len() == 1 {
            return Ok(parts.swap_remove(0));
        }
        let symbols = parts
            .into_iter()
            .map(|part| self.symbol(part))
            .collect::<Result<Vec<_>>>()?;
        let productions = if is_sequence {
            vec![symbols]
        } else {
            symbols.chunks(1).map(Vec::from).collect()
        };
        Ok(Part::Symbol(self.ir.add_choice(productions)))
    }
}
