//! What reports call each kernel.

use crate::{Ending, Kernel, Linear, Tiling};

impl Kernel {
    /// A short name such as `matvec Q4_K`. Kernels that differ only in details share one.
    pub fn label(&self) -> String {
        let name = match self {
            Self::Linear(kernel) => match kernel.tiling {
                Tiling::Matvec { .. } => return kernel.label("matvec"),
                Tiling::Matmul { .. } => return kernel.label("matmul"),
            },
            Self::Experts(kernel) => return kernel.label("experts"),
            Self::Gather { format, .. } => return format!("gather {format}"),
            Self::Control(task) => format!("{task:?}"),
            other => format!("{other:?}"),
        };
        let variant = name.split(|c: char| !c.is_alphabetic()).next();
        variant.unwrap_or_default().to_lowercase()
    }
}

impl Linear {
    fn label(&self, name: &str) -> String {
        let mut formats: Vec<_> = self.formats.iter().map(|format| format.name()).collect();
        formats.dedup();
        let gated = match self.ending {
            Ending::Gate(_) => "gated ",
            Ending::Store | Ending::Add => "",
        };
        format!("{gated}{name} {}", formats.join("+"))
    }
}

#[cfg(test)]
mod tests {
    use tokenrail_quant::Format;

    use super::*;

    #[test]
    fn labels_name_the_job_and_the_formats() {
        let product = Kernel::Linear(Linear {
            formats: vec![Format::Q4_K, Format::Q4_K, Format::Q6_K],
            normed: true,
            ending: Ending::Store,
            tiling: Tiling::matmul(&[], crate::Matmul::Floats),
        });
        assert_eq!(product.label(), "matmul Q4_K+Q6_K");
        assert_eq!(Kernel::Delta { key_size: 128 }.label(), "delta");
    }
}
