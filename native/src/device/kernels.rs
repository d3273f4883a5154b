//! Choosing the wgpu back end's kernels, and remembering the choice on disk.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use tempfile::NamedTempFile;
use tokenrail_engine::{Code, Plan, Result};
use tokenrail_webgpu::{Gpu, Matmul, Matvec, STORE_FOLDER, Store, Tuner, Variants};

use crate::files::user_caches;

/// Kernels that the user names, in place of those that timing would choose.
#[derive(Args, Clone, Default)]
pub(super) struct KernelArgs {
    /// The wgpu kernel for decoding: floats, dots or prepared, with or without +subgroups [default: the fastest]
    #[arg(long, value_name = "NAME")]
    matvec: Option<String>,
    /// The wgpu kernel for prompts: floats, f16 or dots [default: the fastest]
    #[arg(long, value_name = "NAME")]
    matmul: Option<String>,
}

impl KernelArgs {
    pub(super) fn names_any(&self) -> bool {
        self.matvec.is_some() || self.matmul.is_some()
    }

    pub(super) fn apply(&self, gpu: &Gpu) -> Result<Gpu> {
        let (usual, features) = (gpu.variants(), gpu.features());
        let matvec = find(
            self.matvec.as_deref(),
            &Matvec::offered(features),
            Matvec::name,
        );
        let matmul = find(
            self.matmul.as_deref(),
            &Matmul::offered(features),
            Matmul::name,
        );
        Ok(gpu.using(Variants {
            matvec: matvec
                .map_err(|e| e.at("--matvec"))?
                .unwrap_or(usual.matvec),
            matmul: matmul
                .map_err(|e| e.at("--matmul"))?
                .unwrap_or(usual.matmul),
        }))
    }
}

fn find<T: Copy>(
    wanted: Option<&str>,
    offered: &[T],
    name: fn(T) -> &'static str,
) -> Result<Option<T>> {
    let Some(wanted) = wanted else {
        return Ok(None);
    };
    let names: Vec<_> = offered.iter().map(|&it| name(it)).collect();
    match names.iter().position(|&name| name == wanted) {
        Some(index) => Ok(Some(offered[index])),
        None => Err(Code::InvalidRequest.error(format!(
            "this GPU offers {}, and not `{wanted}`",
            names.join(", ")
        ))),
    }
}

/// A tuner whose choice has passed the self-check, and a sentence for each variant that failed it.
pub(super) type Proven = (Tuner<Folder>, Vec<String>);

pub(super) async fn choose(gpu: &Gpu, plan: &Arc<Plan>) -> Result<Proven> {
    let folder = Folder(user_caches().map(|caches| caches.join("tokenrail").join(STORE_FOLDER)));
    let mut tuner = Tuner::new(gpu, Arc::clone(plan), folder).await?;
    let notes = tuner.prove().await?;
    Ok((tuner, notes))
}

pub(super) struct Folder(Option<PathBuf>);

impl Store for Folder {
    async fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.0.as_ref()?.join(name)).ok()
    }

    async fn write(&self, name: &str, text: &str) {
        let write = |folder: &PathBuf| -> io::Result<()> {
            fs::create_dir_all(folder)?;
            let mut file = NamedTempFile::new_in(folder)?;
            file.write_all(text.as_bytes())?;
            file.persist(folder.join(name))?;
            Ok(())
        };
        _ = self.0.as_ref().map(write);
    }
}
