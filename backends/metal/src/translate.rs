//! From a kernel's WGSL to MSL, and what that MSL expects of the host.

use std::fmt::Display;

use naga::back::msl;
use naga::compact::{KeepUnused, compact};
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use naga::{AddressSpace, ResourceBinding};
use tokenrail_error::{Code, Error, Result, USE_THE_CPU};
use tokenrail_shaders::Kernel;

/// That of macOS 11. One version for all systems means that the text which runs is the one tested.
pub(crate) const LANGUAGE: (u8, u8) = (2, 3);
/// Metal wants each length of threadgroup memory to be a multiple of this.
const THREADGROUP_MULTIPLE: u32 = 16;

pub(crate) struct Translation {
    pub(crate) source: String,
    /// The kernel function. MSL doesn't allow `main`.
    pub(crate) entry: String,
    pub(crate) threads: [u32; 3],
    /// The WGSL binding number at each of Metal's buffer indices. The index after them is for the
    /// sizes of arrays.
    pub(crate) bindings: Vec<u32>,
    /// The binding number for each of those sizes.
    pub(crate) sized: Vec<u32>,
    /// Bytes at each index of threadgroup memory, which naga makes an argument and not a variable.
    pub(crate) threadgroup: Vec<u32>,
}

pub(crate) fn translate(kernel: &Kernel) -> Result<Translation> {
    let mut module = naga::front::wgsl::parse_str(&kernel.source()).map_err(refused)?;
    // As wgpu does, which spares Metal the helpers that this kernel never calls.
    compact(&mut module, KeepUnused::No);

    let allowed =
        Capabilities::SUBGROUP | Capabilities::SHADER_FLOAT16 | Capabilities::COOPERATIVE_MATRIX;
    let mut validator = Validator::new(ValidationFlags::all(), allowed);
    let info = validator.validate(&module).map_err(refused)?;
    let [main] = &module.entry_points[..] else {
        return Err(refused("it needs one entry point"));
    };

    let (mut bindings, mut sized, mut threadgroup) = (Vec::new(), Vec::new(), Vec::new());
    let mut resources = msl::EntryPointResources::default();
    for (handle, global) in module.global_variables.iter() {
        let is_used = !info.get_entry_point(0)[handle].is_empty();
        let kind = &module.types[global.ty].inner;
        if is_used && global.space == AddressSpace::WorkGroup {
            let bytes = kind.size(module.to_ctx());
            threadgroup.push(bytes.next_multiple_of(THREADGROUP_MULTIPLE));
        }
        let Some(place @ ResourceBinding { binding, .. }) = global.binding else {
            continue;
        };
        if kind.needs_host_buffer_byte_size(&module.types) {
            sized.push(binding);
        }
        if is_used {
            let target = msl::BindTarget {
                buffer: Some(bindings.len() as msl::Slot),
                mutable: global.space.access().contains(naga::StorageAccess::STORE),
                ..Default::default()
            };
            resources.resources.insert(place, target);
            bindings.push(binding);
        }
    }
    resources.sizes_buffer = Some(bindings.len() as msl::Slot);

    let options = msl::Options {
        lang_version: LANGUAGE,
        per_entry_point_map: [(main.name.clone(), resources)].into(),
        fake_missing_bindings: false,
        // Every index is clamped, so no kernel can reach outside what it is bound to.
        bounds_check_policies: BoundsCheckPolicies {
            index: BoundsCheckPolicy::Restrict,
            buffer: BoundsCheckPolicy::Restrict,
            ..Default::default()
        },
        // As for wgpu: kernels write workgroup memory before they read it, and all loops end.
        zero_initialize_workgroup_memory: false,
        force_loop_bounding: false,
        ..Default::default()
    };
    let written = msl::write_string(&module, &info, &options, &Default::default());
    let (source, mut written) = written.map_err(refused)?;
    let entry = written.entry_point_names.pop();
    Ok(Translation {
        source,
        entry: entry
            .ok_or_else(|| refused("it has no name"))?
            .map_err(refused)?,
        threads: main.workgroup_size,
        bindings,
        sized,
        threadgroup,
    })
}

fn refused(cause: impl Display) -> Error {
    let message = format!("a kernel could not be translated to MSL ({cause})");
    Code::BackendFailed.error(message).advising(USE_THE_CPU)
}
