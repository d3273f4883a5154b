//! What timing found, and how it is remembered.
//!
//! The stored form is three lines: the matvecs' names, the matmuls' names, and `gpu` or `undecided`.
//! Text that is anything else counts as none.

use tokenrail_shaders::{Features, Matmul, Matvec, Variants};

use crate::device::usual;

/// Keeps short texts between runs. Failing to read or write one only costs another timing.
#[expect(async_fn_in_trait, reason = "futures in a browser are never Send")]
pub trait Store {
    /// What was last written under a name of hexadecimal digits.
    async fn read(&self, name: &str) -> Option<String>;

    /// Replaces it.
    async fn write(&self, name: &str, text: &str);
}

/// The name for the folder of a [`Store`], which changes with the stored form.
pub const STORE_FOLDER: &str = "variants-v1";

/// Variants, fastest first. Each list has the plain one.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Standings {
    pub(super) matvecs: Vec<Matvec>,
    pub(super) matmuls: Vec<Matmul>,
    /// A loss is not kept, since the GPU may only have been busy.
    pub(super) has_beaten_cpu: bool,
}

impl Standings {
    pub(super) fn untimed(features: Features) -> Self {
        let mut matvecs = vec![usual(features).matvec, Matvec::default()];
        matvecs.dedup();
        Self {
            matvecs,
            matmuls: vec![Matmul::default()],
            has_beaten_cpu: false,
        }
    }

    pub(super) fn best(&self) -> Variants {
        Variants {
            matvec: self.matvecs.first().copied().unwrap_or_default(),
            matmul: self.matmuls.first().copied().unwrap_or_default(),
        }
    }

    pub(super) fn text(&self) -> String {
        let matvecs: Vec<_> = self.matvecs.iter().map(|it| it.name()).collect();
        let matmuls: Vec<_> = self.matmuls.iter().map(|it| it.name()).collect();
        let winner = if self.has_beaten_cpu {
            "gpu"
        } else {
            "undecided"
        };
        format!("{}\n{}\n{winner}\n", matvecs.join(" "), matmuls.join(" "))
    }

    pub(super) fn parse(text: &str, features: Features) -> Option<Self> {
        let mut lines = text.lines();
        let standings = Self {
            matvecs: named(lines.next()?, &Matvec::offered(features), Matvec::name)?,
            matmuls: named(lines.next()?, &Matmul::offered(features), Matmul::name)?,
            has_beaten_cpu: lines.next()? == "gpu",
        };
        (standings.text() == text).then_some(standings)
    }
}

fn named<T: Copy + Default + PartialEq>(
    line: &str,
    offered: &[T],
    name: fn(T) -> &'static str,
) -> Option<Vec<T>> {
    let find = |word| offered.iter().copied().find(|&it| name(it) == word);
    let found: Option<Vec<T>> = line.split(' ').map(find).collect();
    found.filter(|found| found.contains(&T::default()))
}
