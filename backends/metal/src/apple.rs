//! The calls into Metal.

use std::fmt::Display;
use std::ptr::NonNull;

use objc2::available;
use objc2::rc::{Retained, autoreleasepool};
use objc2::runtime::ProtocolObject;
use objc2_foundation::NSString;
use objc2_metal::{
    MTLBlitCommandEncoder, MTLBuffer, MTLCommandBuffer, MTLCommandBufferError,
    MTLCommandBufferStatus, MTLCommandEncoder, MTLCommandQueue, MTLCompileOptions,
    MTLComputeCommandEncoder, MTLComputePipelineState, MTLCreateSystemDefaultDevice, MTLDevice,
    MTLGPUFamily, MTLLanguageVersion, MTLLibrary, MTLMathFloatingPointFunctions, MTLMathMode,
    MTLResourceOptions, MTLSize,
};
use tokenrail_error::{Code, Error, Result, USE_THE_CPU};
use tokenrail_shaders::Kernel;

use crate::Metal;
use crate::call::Argument;
use crate::device::{Abilities, Call, Commands, Device, Transfer};
use crate::translate::{LANGUAGE, Translation};

type Object<P> = Retained<ProtocolObject<P>>;
type Pipeline = Object<dyn MTLComputePipelineState>;
type CommandBuffer = Object<dyn MTLCommandBuffer>;

// SAFETY: it declares nothing. Without this framework a command-line program finds no default GPU.
#[link(name = "CoreGraphics", kind = "framework")]
unsafe extern "C" {}

pub(crate) fn open() -> Result<Metal> {
    let device = available!(macos = 11.0).then(|| MTLCreateSystemDefaultDevice());
    let device = device.flatten().ok_or_else(|| {
        let message = "the metal back end needs a GPU and macOS 11 or later";
        Code::BackendUnavailable
            .error(message)
            .advising(USE_THE_CPU)
    })?;
    let queue = device.newCommandQueue();
    let queue = queue.ok_or_else(|| failed("it gave no command queue"))?;
    Ok(Metal::on(device.name().to_string(), Gpu { device, queue }))
}

fn failed(cause: impl Display) -> Error {
    let message = format!("Metal failed ({cause})");
    Code::BackendFailed.error(message).advising(USE_THE_CPU)
}

fn out_of_memory() -> Error {
    Code::OutOfMemory.error(
        "the GPU ran out of memory; use a smaller or more quantised model, a shorter context, or \
         the cpu back end",
    )
}

struct Gpu {
    device: Object<dyn MTLDevice>,
    queue: Object<dyn MTLCommandQueue>,
}

/// Fast maths, which is the default, may drop the NaNs that the kernels pass on.
fn strict_options() -> Retained<MTLCompileOptions> {
    let options = MTLCompileOptions::new();
    let [major, minor] = [LANGUAGE.0, LANGUAGE.1].map(usize::from);
    options.setLanguageVersion(MTLLanguageVersion(major << 16 | minor));
    if available!(macos = 15.0) {
        options.setMathMode(MTLMathMode::Safe);
        options.setMathFloatingPointFunctions(MTLMathFloatingPointFunctions::Precise);
    } else {
        #[expect(deprecated, reason = "its successor needs macOS 15")]
        options.setFastMathEnabled(false);
    }
    options
}

impl Device for Gpu {
    type Pipeline = Pipeline;
    type Buffer = Buffer;
    type Running = CommandBuffer;

    fn abilities(&self) -> Abilities {
        let (device, families) = (&self.device, [MTLGPUFamily::Apple7, MTLGPUFamily::Mac2]);
        let used = device.currentAllocatedSize() as u64;
        Abilities {
            has_simd_sums: families.iter().any(|&family| device.supportsFamily(family)),
            // Some Macs of the family Mac2 have none.
            has_simd_matrices: device.supportsFamily(MTLGPUFamily::Apple7),
            max_buffer: device.maxBufferLength() as u64,
            free_bytes: device.recommendedMaxWorkingSetSize().saturating_sub(used),
        }
    }

    fn compile(&self, _: &Kernel, kernel: &Translation) -> Result<Pipeline> {
        autoreleasepool(|_| {
            let (device, source) = (&self.device, NSString::from_str(&kernel.source));
            let library =
                device.newLibraryWithSource_options_error(&source, Some(&strict_options()));
            let name = NSString::from_str(&kernel.entry);
            let function = library.map_err(failed)?.newFunctionWithName(&name);
            let function = function.ok_or_else(|| failed("the kernel is not in its library"))?;
            let pipeline = device.newComputePipelineStateWithFunction_error(&function);
            let pipeline = pipeline.map_err(failed)?;
            // Metal doesn't check these at a dispatch.
            let threads = kernel.threads.iter().product::<u32>() as usize;
            let memory = kernel.threadgroup.iter().sum::<u32>() as usize;
            let fits = threads <= pipeline.maxTotalThreadsPerThreadgroup()
                && memory <= device.maxThreadgroupMemoryLength();
            let cause =
                format_args!("a threadgroup can't have {threads} threads and {memory} bytes");
            fits.then_some(pipeline).ok_or_else(|| failed(cause))
        })
    }

    fn buffer(&self, bytes: u64) -> Result<Buffer> {
        // Metal orders the commands that use a tracked buffer, across encoders and command buffers.
        let options =
            MTLResourceOptions::StorageModeShared | MTLResourceOptions::HazardTrackingModeTracked;
        let buffer = (self.device).newBufferWithLength_options(bytes as usize, options);
        let buffer = buffer.ok_or_else(out_of_memory)?;
        // SAFETY: a shared buffer's contents are so many bytes, and nothing else knows of it yet.
        unsafe { (buffer.contents().cast::<u8>()).write_bytes(0, bytes as usize) };
        Ok(Buffer(buffer))
    }

    fn start(&self, commands: &Commands<'_, Self>) -> Result<CommandBuffer> {
        let (buffers, staging) = (commands.buffers, commands.staging);
        let ends = |it: &Transfer| [(staging, it.staged_at), (&buffers[it.memory.0], it.offset)];
        autoreleasepool(|_| {
            let into = self.queue.commandBuffer();
            let into = into.ok_or_else(|| failed("it gave no command buffer"))?;
            copy(&into, commands.writes, ends)?;
            // This kind of encoder is serial: each dispatch sees the results of the one before.
            let encoder = into.computeCommandEncoder().ok_or_else(no_encoder)?;
            for &(call, groups) in commands.launches {
                set_up(&encoder, call, buffers);
                let threads = size(call.kernel.translation.threads);
                encoder.dispatchThreadgroups_threadsPerThreadgroup(size(groups), threads);
            }
            encoder.endEncoding();
            copy(&into, commands.reads, |it| {
                let [staged, own] = ends(it);
                [own, staged]
            })?;
            into.commit();
            Ok(into)
        })
    }

    fn wait(&self, running: CommandBuffer) -> Result<()> {
        autoreleasepool(|_| wait(&running))
    }
}

struct Buffer(Object<dyn MTLBuffer>);

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are initialised and live as long as the buffer. `Queue` owns every buffer,
        // and asks for these only once it has waited for each command buffer that uses them. None can
        // start meanwhile, since that borrows the buffer.
        unsafe {
            std::slice::from_raw_parts_mut(self.0.contents().cast().as_ptr(), self.0.length())
        }
    }
}

fn no_encoder() -> Error {
    failed("it gave no encoder")
}

/// `ends` gives the buffer and the offset of a transfer's source, and then of its destination.
fn copy<'a>(
    into: &CommandBuffer,
    transfers: &[Transfer],
    ends: impl Fn(&Transfer) -> [(&'a Buffer, u64); 2],
) -> Result<()> {
    if transfers.is_empty() {
        return Ok(());
    }
    let encoder = into.blitCommandEncoder().ok_or_else(no_encoder)?;
    for transfer in transfers {
        let [from, to] = ends(transfer).map(|(buffer, offset)| (&*buffer.0, offset as usize));
        let bytes = transfer.bytes as usize;
        // SAFETY: a transfer is of whole words inside both buffers, which the command buffer retains.
        unsafe {
            encoder.copyFromBuffer_sourceOffset_toBuffer_destinationOffset_size(
                from.0, from.1, to.0, to.1, bytes,
            );
        }
    }
    encoder.endEncoding();
    Ok(())
}

fn set_up(encoder: &Object<dyn MTLComputeCommandEncoder>, call: &Call<Gpu>, buffers: &[Buffer]) {
    encoder.setComputePipelineState(&call.kernel.pipeline);
    for (index, argument) in call.arguments.iter().enumerate() {
        match argument {
            Argument::Buffer(memory, offset) => {
                let buffer = Some(&*buffers[memory.0].0);
                // SAFETY: the offset is inside the buffer, and the kernel clamps its indices to
                // the sizes in the last argument.
                unsafe { encoder.setBuffer_offset_atIndex(buffer, *offset as usize, index) };
            }
            Argument::Words(words) => {
                let start = NonNull::from(&words[..]).cast();
                // SAFETY: Metal copies these bytes before it returns.
                unsafe { encoder.setBytes_length_atIndex(start, 4 * words.len(), index) };
            }
        }
    }
    for (index, &bytes) in call.kernel.translation.threadgroup.iter().enumerate() {
        // SAFETY: it is the size of the kernel's argument, and `compile` has checked their sum.
        unsafe { encoder.setThreadgroupMemoryLength_atIndex(bytes as usize, index) };
    }
}

fn size(sides: [u32; 3]) -> MTLSize {
    let [width, height, depth] = sides.map(|side| side as usize);
    MTLSize {
        width,
        height,
        depth,
    }
}

fn wait(commands: &ProtocolObject<dyn MTLCommandBuffer>) -> Result<()> {
    commands.waitUntilCompleted();
    if commands.status() == MTLCommandBufferStatus::Completed {
        return Ok(());
    }
    let error = commands
        .error()
        .ok_or_else(|| failed("no cause was given"))?;
    Err(match MTLCommandBufferError(error.code().cast_unsigned()) {
        MTLCommandBufferError::OutOfMemory => out_of_memory(),
        MTLCommandBufferError::AccessRevoked | MTLCommandBufferError::DeviceRemoved => {
            Code::DeviceLost.error(format!("the GPU was lost ({error}); load the model again"))
        }
        _ => failed(error),
    })
}
