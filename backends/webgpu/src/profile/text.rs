//! A profile as lines to paste.

use std::fmt::{Display, Formatter, Result};

use super::{Phase, Profile};

impl Display for Profile {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let (bytes, products) = (self.bytes_per_second, self.multiply_adds_per_second);
        let clock = if self.timestamps { "GPU" } else { "host" };
        writeln!(f, "kernels       {}", self.kernels)?;
        writeln!(f, "timed by      the {clock}'s clock")?;
        writeln!(f, "a wait        {:.2} ms", 1e3 * self.wait_seconds)?;
        writeln!(f, "bandwidth     {:.1} GB/s", bytes / 1e9)?;
        writeln!(
            f,
            "arithmetic    {:.1} GFLOP/s in f32",
            2.0 * products / 1e9
        )?;
        let phases = [
            ("decode", "bandwidth", Some(&self.decode)),
            ("prefill", "arithmetic rate", self.prefill.as_ref()),
        ];
        let phases = phases.map(|(name, limit, phase)| Some((name, limit, phase?)));
        for (name, limit, phase) in phases.iter().flatten() {
            let (speed, share) = (phase.tokens as f64 / phase.seconds, 100.0 * phase.share);
            writeln!(
                f,
                "GPU {name:<10}{speed:.1} tokens/s, {share:.0}% of the {limit}"
            )?;
        }
        (phases.iter().flatten()).try_for_each(|(name, _, phase)| table(f, name, phase))
    }
}

fn table(f: &mut Formatter<'_>, name: &str, phase: &Phase) -> Result {
    writeln!(f, "\n{name:<28}launches     µs each   share")?;
    let total: f64 = phase.kernels.iter().map(|kernel| kernel.seconds).sum();
    for kernel in &phase.kernels {
        let (name, launches) = (&kernel.name, kernel.launches);
        let each = 1e6 * kernel.seconds / launches as f64;
        let share = 100.0 * kernel.seconds / total;
        writeln!(f, "{name:<28}{launches:>8}{each:>12.1}{share:>7.1}%")?;
    }
    Ok(())
}
