//! Compiles each kernel once for a device.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokenrail_shaders::Kernel;

/// A pipeline depends on its kernel alone and points at no buffer, so back ends can share it.
/// Compiling is most of the time that it takes to make a small one.
#[derive(Debug, Default)]
pub(crate) struct Pipelines {
    compiled: Mutex<HashMap<Kernel, wgpu::ComputePipeline>>,
    /// Texts to replace in the kernels' source. Only tests have any.
    edits: Vec<(String, String)>,
}

impl Pipelines {
    #[cfg(any(test, feature = "sabotage"))]
    pub(crate) fn edited(edits: Vec<(String, String)>) -> Self {
        let compiled = Mutex::default();
        Self { compiled, edits }
    }

    pub(crate) fn get(&self, device: &wgpu::Device, kernel: Kernel) -> wgpu::ComputePipeline {
        let make = |kernel: &Kernel| {
            let edit = |source: String, (old, new): &(String, String)| source.replace(old, new);
            compile(
                device,
                kernel,
                self.edits.iter().fold(kernel.source(), edit),
            )
        };
        self.compiled()
            .entry(kernel)
            .or_insert_with_key(make)
            .clone()
    }

    pub(crate) fn compiled(&self) -> MutexGuard<'_, HashMap<Kernel, wgpu::ComputePipeline>> {
        self.compiled.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn compile(device: &wgpu::Device, kernel: &Kernel, source: String) -> wgpu::ComputePipeline {
    let label = format!("{kernel:?}");
    let descriptor = wgpu::ShaderModuleDescriptor {
        label: Some(&label),
        source: wgpu::ShaderSource::Wgsl(source.into()),
    };
    // The counter that naga adds to every loop stops drivers from unrolling it.
    let checks = wgpu::ShaderRuntimeChecks {
        force_loop_bounding: false,
        ..wgpu::ShaderRuntimeChecks::checked()
    };
    // SAFETY: every loop in the kernels counts up to a size far below 2³², so none is endless.
    // Bounds checks stay on.
    let module = unsafe { device.create_shader_module_trusted(descriptor, checks) };
    device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: Some(&label),
        layout: None,
        module: &module,
        entry_point: Some("main"),
        compilation_options: wgpu::PipelineCompilationOptions {
            constants: &[],
            // Kernels write workgroup memory before they read it.
            zero_initialize_workgroup_memory: false,
        },
        cache: None,
    })
}
