//! The calls into Metal.

use std::fmt::Display;
use std::ptr::NonNull;

use objc2::available;
use objc2::rc::{Retained, autoreleasepool};
use objc2::runtime::ProtocolObject;
use objc2_foundation::NSString;
use objc2_metal::{
    MTLBuffer, MTLCommandBuffer, MTLCommandBufferError, MTLCommandBufferStatus, MTLCommandEncoder,
    MTLCommandQueue, MTLCompileOptions, MTLComputeCommandEncoder, MTLComputePipelineState,
    MTLCreateSystemDefaultDevice, MTLDevice, MTLGPUFamily, MTLLanguageVersion, MTLLibrary,
    MTLMathFloatingPointFunctions, MTLMathMode, MTLResourceOptions, MTLSize,
};
use tokenrail_dispatch::Allocation;
use tokenrail_error::{Code, Error, Result, USE_THE_CPU};
use tokenrail_shaders::Kernel;

use crate::Metal;
use crate::backend::{Abilities, Call, Device, Queue};
use crate::call::Argument;
use crate::translate::{LANGUAGE, Translation};

type Object<P> = Retained<ProtocolObject<P>>;
type Pipeline = Object<dyn MTLComputePipelineState>;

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
    type Queue = Shared;

    fn abilities(&self) -> Abilities {
        let (device, families) = (&self.device, [MTLGPUFamily::Apple7, MTLGPUFamily::Mac2]);
        Abilities {
            has_simd_sums: families.iter().any(|&family| device.supportsFamily(family)),
            max_buffer: device.maxBufferLength() as u64,
            free_bytes: free_bytes(device),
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

    fn queue(&self, allocations: &[Allocation]) -> Result<Shared> {
        let buffer = |allocation| Buffer::new(&self.device, allocation);
        Ok(Shared {
            queue: self.queue.clone(),
            buffers: allocations.iter().map(buffer).collect::<Result<_>>()?,
            running: None,
        })
    }
}

fn free_bytes(device: &ProtocolObject<dyn MTLDevice>) -> u64 {
    let used = device.currentAllocatedSize() as u64;
    device.recommendedMaxWorkingSetSize().saturating_sub(used)
}

struct Buffer(Object<dyn MTLBuffer>);

impl Buffer {
    fn new(device: &ProtocolObject<dyn MTLDevice>, allocation: &Allocation) -> Result<Self> {
        let (bytes, shared) = (
            allocation.bytes as usize,
            MTLResourceOptions::StorageModeShared,
        );
        let buffer = device.newBufferWithLength_options(bytes, shared);
        let buffer = buffer.ok_or_else(out_of_memory)?;
        // SAFETY: a shared buffer's contents are so many bytes, and nothing else knows of it yet.
        unsafe { buffer.contents().cast::<u8>().write_bytes(0, bytes) };
        Ok(Self(buffer))
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are initialised and live as long as the buffer. A buffer is either new
        // or lent by `Shared::settled`, so no command buffer that uses it runs, or can start meanwhile.
        unsafe {
            std::slice::from_raw_parts_mut(self.0.contents().cast().as_ptr(), self.0.length())
        }
    }
}

struct Shared {
    queue: Object<dyn MTLCommandQueue>,
    buffers: Vec<Buffer>,
    /// It keeps alive all that it uses, so it may outlive the rest.
    running: Option<Object<dyn MTLCommandBuffer>>,
}

impl Shared {
    fn encode(&self, encoder: &Object<dyn MTLComputeCommandEncoder>, call: &Call<Pipeline>) {
        encoder.setComputePipelineState(&call.kernel.pipeline);
        for (index, argument) in call.arguments.iter().enumerate() {
            match argument {
                Argument::Buffer(memory, offset) => {
                    let buffer = Some(&*self.buffers[memory.0].0);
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
}

fn size(sides: [u32; 3]) -> MTLSize {
    let [width, height, depth] = sides.map(|side| side as usize);
    MTLSize {
        width,
        height,
        depth,
    }
}

impl Queue<Pipeline> for Shared {
    type Buffer = Buffer;

    fn start(&mut self, launches: &[(&Call<Pipeline>, [u32; 3])]) -> Result<()> {
        self.settled()?;
        autoreleasepool(|_| {
            let commands = self.queue.commandBuffer();
            let commands = commands.ok_or_else(|| failed("it gave no command buffer"))?;
            // This kind of encoder is serial: each dispatch sees the results of the one before.
            let encoder = commands.computeCommandEncoder();
            let encoder = encoder.ok_or_else(|| failed("it gave no encoder"))?;
            for &(call, groups) in launches {
                self.encode(&encoder, call);
                let threads = size(call.kernel.translation.threads);
                encoder.dispatchThreadgroups_threadsPerThreadgroup(size(groups), threads);
            }
            encoder.endEncoding();
            commands.commit();
            self.running = Some(commands);
            Ok(())
        })
    }

    fn buffer(&self, allocation: &Allocation) -> Result<Buffer> {
        Buffer::new(&self.queue.device(), allocation)
    }

    fn free_bytes(&self) -> u64 {
        free_bytes(&self.queue.device())
    }

    fn settled(&mut self) -> Result<&mut [Buffer]> {
        if let Some(commands) = self.running.take() {
            autoreleasepool(|_| wait(&commands))?;
        }
        Ok(&mut self.buffers)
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
