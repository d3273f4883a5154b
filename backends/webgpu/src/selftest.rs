//! The conformance suite, for every variant that a device offers.

use tokenrail_conformance::{Verdict, run_named};
use tokenrail_plan::Backend;
use tokenrail_shaders::{Matmul, Matvec, Variants};

use crate::Gpu;

/// Every case with a product has one of these in its name.
const PRODUCTS: [&str; 3] = ["linear", "experts", "transformer"];

impl Gpu {
    /// Runs the `wanted` cases that have products, with each variant other than those that it is
    /// using. Each name, for `wanted` too, ends with the variants in brackets.
    pub async fn test_other_variants(
        &self,
        wanted: &dyn Fn(&str) -> bool,
        report: &mut dyn FnMut(&Verdict),
    ) -> Vec<Verdict> {
        let mut verdicts = Vec::new();
        for variants in self.other_variants() {
            let (gpu, named) = (self.using(variants), |name: &str| {
                format!("{name} [{variants}]")
            });
            let has_products = |name: &str| PRODUCTS.iter().any(|kind| name.contains(kind));
            let wanted = |name: &str| has_products(name) && wanted(&named(name));
            let create = async |plan| Ok(Box::new(gpu.backend(plan).await?) as Box<dyn Backend>);
            let report = |verdict: &Verdict| {
                let verdict = Verdict {
                    name: named(&verdict.name),
                    ..verdict.clone()
                };
                report(&verdict);
                verdicts.push(verdict);
            };
            run_named(wanted, create, report).await;
        }
        verdicts
    }

    /// As few pairs as hold them all.
    fn other_variants(&self) -> Vec<Variants> {
        let mut matvecs = Matvec::offered(self.features());
        let mut matmuls = Matmul::offered(self.features());
        matvecs.retain(|&matvec| matvec != self.variants.matvec);
        matmuls.retain(|&matmul| matmul != self.variants.matmul);
        // A pair that rounds gets a wider tolerance, so the exact ones are kept apart.
        let (exact, rounding): (Vec<_>, Vec<_>) = matvecs.iter().partition(|it| !it.packed_dots);
        let pair = |matvec: Option<&Matvec>, matmul: Option<&Matmul>| Variants {
            matvec: *matvec.unwrap_or(&self.variants.matvec),
            matmul: *matmul.unwrap_or(&self.variants.matmul),
        };
        let rest = 0..rounding.len().max(matmuls.len());
        let rest = rest.map(|index| pair(rounding.get(index).copied(), matmuls.get(index)));
        let exact = exact.into_iter().map(|matvec| pair(Some(matvec), None));
        exact.chain(rest).collect()
    }
}
