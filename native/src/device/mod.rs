//! Choosing what runs a plan.

mod gpu;
mod kernels;
mod second;

use std::cell::Cell;
use std::sync::Arc;
use std::thread;

use clap::{Args, ValueEnum};
use tokenrail_conformance::Execution;
use tokenrail_cpu::CpuBackend;
use tokenrail_engine::{Backend, Code, Error, Plan, Result, gpu_batch};
use tokenrail_split::place;
use tokenrail_webgpu::Profile;

use crate::output;
use gpu::Gpu;
use kernels::{KernelArgs, Proven};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Choice {
    /// A hardware GPU if there is one, and otherwise the CPU
    Auto,
    /// SIMD kernels on threads
    Cpu,
    /// Vulkan, Metal or Direct3D 12 through wgpu, software adapters included
    Wgpu,
    /// An NVIDIA GPU, with its driver and NVRTC
    Cuda,
    /// Metal directly. It has been compiled, and has never run on a Mac
    Metal,
}

impl Choice {
    fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Cpu => "cpu",
            Self::Wgpu => "wgpu",
            Self::Cuda => "cuda",
            Self::Metal => "metal",
        }
    }
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Device")]
pub(crate) struct DeviceArgs {
    /// What runs the model
    #[arg(long, value_enum, default_value = "auto")]
    backend: Choice,
    /// Put only the last N layers on the GPU, and the rest on the CPU [default: as many as fit]
    #[arg(long, value_name = "N")]
    gpu_layers: Option<usize>,
    /// Launch each CUDA kernel by itself, instead of replaying a graph
    #[arg(long)]
    no_graphs: bool,
    /// Threads of the CPU back end [default: chosen for this machine]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    #[command(flatten)]
    kernels: KernelArgs,
}

impl DeviceArgs {
    pub(crate) async fn open(&self) -> Result<Device> {
        let gpu = match self.backend {
            Choice::Cpu => None,
            Choice::Auto => best_gpu().await,
            named => Some(Gpu::open(named).await?),
        };
        if gpu.is_none() && self.gpu_layers.is_some_and(|layers| layers > 0) {
            output::note("warning: --gpu-layers has no effect, since no GPU is in use");
        }
        if self.kernels.names_any() && !matches!(gpu, Some(Gpu::Wgpu(_))) {
            output::note("warning: --matvec and --matmul have no effect, since wgpu is not in use");
        }
        self.device(gpu)
    }

    /// The back end that is named. Otherwise it is each GPU back end or why it can't be had, and
    /// then the CPU if none can.
    pub(crate) async fn open_each(&self) -> Result<Vec<(&'static str, Result<Device>)>> {
        if self.backend != Choice::Auto {
            return Ok(vec![(self.backend.name(), Ok(self.open().await?))]);
        }
        let mut devices = Vec::new();
        for choice in [Choice::Cuda, Choice::Metal, Choice::Wgpu] {
            let opened = open_hardware(choice).await;
            devices.push((choice.name(), opened.and_then(|gpu| self.device(Some(gpu)))));
        }
        if devices.iter().all(|(_, opened)| opened.is_err()) {
            devices.push((Choice::Cpu.name(), self.device(None)));
        }
        Ok(devices)
    }

    /// Makes an attempt on a device. If `auto` chose a GPU and that fails, it warns and tries the next
    /// choice.
    pub(crate) async fn settle_on<T>(
        &self,
        mut device: Device,
        mut attempt: impl AsyncFnMut(&Device) -> Result<T>,
        mut warn: impl FnMut(String),
    ) -> Result<T> {
        let mut tried = Vec::new();
        loop {
            let was_our_choice = self.backend == Choice::Auto && device.is_gpu();
            device.races = was_our_choice && self.gpu_layers.is_none();
            let error = match attempt(&device).await {
                Err(error) if was_our_choice && error.code().blames_device() => error,
                outcome => return outcome,
            };
            let failed = device.gpu.take().map_or(Choice::Cpu, |gpu| gpu.choice());
            tried.push(failed);
            let next = successor(failed, error.code(), cfg!(target_os = "macos"));
            if let Some(next) = next.filter(|next| !tried.contains(next)) {
                device = self.device(open_hardware(next).await.ok())?;
            }
            warn(match &device.gpu {
                Some(gpu) => {
                    let (next, failed) = (gpu.choice().name(), failed.name());
                    format!(
                        "warning: using {next} instead of {failed}: {}",
                        cause_of(&error)
                    )
                }
                None => fallback_warning(&error),
            });
        }
    }

    fn device(&self, gpu: Option<Gpu>) -> Result<Device> {
        let plain = gpu.as_ref().filter(|_| self.no_graphs);
        let gpu = match plain.and_then(Gpu::without_graphs).or(gpu) {
            Some(Gpu::Wgpu(gpu)) => Some(Gpu::Wgpu(Box::new(self.kernels.apply(&gpu)?))),
            other => other,
        };
        Ok(Device {
            gpu,
            gpu_layers: self.gpu_layers,
            threads: self.threads.map_or(0, usize::from),
            tunes: !self.kernels.names_any(),
            races: false,
            prepared: Cell::default(),
        })
    }
}

/// Another way to the same GPU, after one has failed.
fn successor(failed: Choice, code: Code, is_mac: bool) -> Option<Choice> {
    match (failed, code) {
        // It has no more memory under another API.
        (_, Code::OutOfMemory) => None,
        (Choice::Cuda, _) => Some(Choice::Wgpu),
        // wgpu has Metal compile with fast maths, which may lose a NaN. Our own back end doesn't.
        (Choice::Wgpu, Code::BackendFailed) if is_mac => Some(Choice::Metal),
        // It may have been passed over, for lack of tensor cores.
        (Choice::Wgpu, _) if !is_mac => Some(Choice::Cuda),
        _ => None,
    }
}

async fn open_hardware(choice: Choice) -> Result<Gpu> {
    let gpu = Gpu::open(choice).await?;
    if gpu.is_software() {
        let message = format!("the only adapter is {}", gpu.describe());
        return Err(Code::BackendUnavailable.error(message));
    }
    Ok(gpu)
}

/// The first GPU that opens. One line on stderr says why those before it didn't, and is a warning
/// if the machine has one that the user would expect to work.
///
/// Metal is only wgpu's [`successor`] until it has run on a Mac.
async fn best_gpu() -> Option<Gpu> {
    let may_have_cuda = cfg!(all(feature = "cuda", not(target_os = "macos")));
    let choices = may_have_cuda.then_some(Choice::Cuda).into_iter();
    let (mut found, mut causes, mut level) = (None, Vec::new(), "note");
    for choice in choices.chain([Choice::Wgpu]) {
        match open_hardware(choice).await {
            Ok(gpu) if gpu.is_slow_at_prompts() => {
                causes.push("cuda: the GPU has no tensor cores".to_owned());
                found = Some(gpu);
            }
            // wgpu has found another maker's GPU, which is likely to be the weaker.
            Ok(gpu) if found.is_some() && !gpu.describe().contains("NVIDIA") => causes.clear(),
            Ok(gpu) => {
                found = Some(gpu);
                break;
            }
            Err(error) => {
                let has_driver = choice == Choice::Cuda && gpu::has_nvidia_driver();
                if has_driver || error.code() != Code::BackendUnavailable {
                    level = "warning";
                }
                causes.push(format!("{}: {}", choice.name(), cause_of(&error)));
            }
        }
    }
    if !causes.is_empty() {
        let taken = found.as_ref().map_or("the CPU", |gpu| gpu.choice().name());
        output::note(format_args!(
            "{level}: using {taken} ({})",
            causes.join("; ")
        ));
    }
    found
}

fn fallback_warning(error: &Error) -> String {
    let cause = cause_of(error);
    format!("warning: using the CPU instead of the GPU: {cause}")
}

/// A GPU's error without its advice, which `auto` is taking.
fn cause_of(error: &Error) -> String {
    error.clone().without_advice().to_string()
}

/// With no desktop session, Mesa's device-selection layer prints Wayland errors to stderr. This
/// turns the layer off there, unless the user has given it something to select.
///
/// # Safety
///
/// It changes the environment, so no other thread may be running.
pub(crate) unsafe fn quieten_headless_mesa() {
    let reasons_to_keep = ["XDG_RUNTIME_DIR", "MESA_VK_DEVICE_SELECT", "DRI_PRIME"];
    let is_unset = |name| std::env::var_os(name).is_none();
    if cfg!(target_os = "linux") && reasons_to_keep.into_iter().all(is_unset) {
        // SAFETY: the caller is the only thread.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
}

/// Something that can make back ends: the CPU, with or without a GPU.
pub(crate) struct Device {
    gpu: Option<Gpu>,
    gpu_layers: Option<usize>,
    /// With 0, the back end chooses.
    threads: usize,
    /// Whether timing chooses wgpu's kernels.
    tunes: bool,
    /// Whether wgpu has to show that it is no slower than the CPU.
    races: bool,
    /// The choice of kernels for the next back end, if that was made ahead.
    prepared: Cell<Option<Result<Proven>>>,
}

/// A back end, and what a measurement should say of it.
pub(crate) struct Created {
    pub(crate) backend: Box<dyn Backend>,
    /// The value of `--backend` that asks for it.
    pub(crate) name: &'static str,
    pub(crate) hardware: String,
    pub(crate) is_all_on_gpu: bool,
    /// The one that it was asked for, or that with a larger batch.
    pub(crate) plan: Arc<Plan>,
}

impl Device {
    /// Does some work, such as a download, while another thread readies the kernels for a plan.
    pub(crate) fn prepare_during<T>(&self, plan: &Arc<Plan>, work: impl FnOnce() -> T) -> T {
        let Some(gpu) = self.wgpu().filter(|_| self.tunes) else {
            return work();
        };
        thread::scope(|scope| {
            let choose = || pollster::block_on(kernels::choose(gpu, plan));
            // Without a thread, the choice is made when it is needed.
            let choosing = thread::Builder::new().spawn_scoped(scope, choose);
            let result = work();
            (self.prepared).set(choosing.ok().and_then(|thread| thread.join().ok()));
            result
        })
    }

    /// The GPU with the kernels that timing chooses, which have passed the self-check.
    async fn tuned(&self, plan: &Arc<Plan>) -> Result<Option<Gpu>> {
        let Some(gpu) = self.wgpu().filter(|_| self.tunes) else {
            return Ok(None);
        };
        let (mut tuner, notes) = match self.prepared.take() {
            Some(prepared) => prepared?,
            None => kernels::choose(gpu, plan).await?,
        };
        (notes.iter()).for_each(|note| output::note(format_args!("warning: {note}")));
        if self.races {
            let cpu = async |plan| Ok(Box::new(CpuBackend::new(plan, self.threads)?) as _);
            tuner
                .race(tokenrail_split::leaves_a_table(plan), cpu)
                .await?;
        }
        Ok(Some(Gpu::Wgpu(Box::new(tuner.gpu()))))
    }

    /// A back end for a model. A GPU has to pass its self-check first.
    pub(crate) async fn create(&self, plan: Arc<Plan>) -> Result<Created> {
        let tuned = self.tuned(&plan).await?;
        let (all, batch) = (plan.layer_starts.len(), gpu_batch(&plan));
        let is_hardware = self.gpu.as_ref().is_some_and(|gpu| !gpu.is_software());
        let may_have_all = self.gpu_layers.is_none_or(|layers| layers >= all);
        if is_hardware && may_have_all && batch > plan.limits.batch {
            // Memory is better spent on layers than on larger steps.
            match self
                .share(Arc::new(plan.with_batch(batch)), Some(all), tuned.as_ref())
                .await
            {
                Err(error)
                    if [Code::OutOfMemory, Code::BackendUnavailable].contains(&error.code()) => {}
                outcome => return outcome,
            }
        }
        self.share(plan, self.gpu_layers, tuned.as_ref()).await
    }

    /// Gives a GPU so many layers, or as many as fit, and the CPU the rest. A `tuned` one has
    /// passed its self-check.
    async fn share(
        &self,
        plan: Arc<Plan>,
        gpu_layers: Option<usize>,
        tuned: Option<&Gpu>,
    ) -> Result<Created> {
        let mut cpu_hardware = String::new();
        let all = plan.layer_starts.len();
        let mut cpu = |plan| {
            let cpu = CpuBackend::new(plan, self.threads)?;
            cpu_hardware = format!("{}, threads: {}", cpu.instruction_set(), cpu.threads());
            Ok(Box::new(cpu) as Box<dyn Backend>)
        };
        let Some(gpu) = &self.gpu else {
            return Ok(Created {
                backend: cpu(Arc::clone(&plan))?,
                name: Choice::Cpu.name(),
                hardware: cpu_hardware,
                is_all_on_gpu: false,
                plan,
            });
        };
        let gpu = tuned.unwrap_or(gpu);
        let checked = async |plan| gpu.backend(plan, tuned.is_none()).await;
        let placed = place(Arc::clone(&plan), gpu_layers, cpu, checked).await?;
        placed
            .note
            .iter()
            .for_each(|note| output::note(format_args!("note: {note}")));
        let (choice, hardware) = match placed.gpu_layers {
            layers if layers == all => (gpu.choice(), gpu.with_kernels()),
            0 => (Choice::Cpu, cpu_hardware),
            layers => {
                let shared = format!("{layers} of {all} layers; the rest on {cpu_hardware}");
                (
                    gpu.choice(),
                    format!("{}, with {shared}", gpu.with_kernels()),
                )
            }
        };
        Ok(Created {
            backend: placed.backend,
            name: choice.name(),
            hardware,
            is_all_on_gpu: placed.gpu_layers == all,
            plan,
        })
    }

    /// A back end whose results the caller will check itself. Unless `gpu_layers` splits the plan, a
    /// GPU gets every op.
    pub(crate) async fn for_test(
        &self,
        plan: Arc<Plan>,
        gpu_layers: Option<usize>,
        execution: Execution,
    ) -> Result<Box<dyn Backend>> {
        let cpu = |plan| Ok(Box::new(CpuBackend::new(plan, self.threads)?) as Box<dyn Backend>);
        let Some(gpu) = &self.gpu else {
            return cpu(plan);
        };
        let plain = gpu
            .without_graphs()
            .filter(|_| execution == Execution::Plain);
        let gpu = plain.as_ref().unwrap_or(gpu);
        let unchecked = async |plan| gpu.backend(plan, false).await;
        match gpu_layers {
            Some(_) => Ok(place(plan, gpu_layers, cpu, unchecked).await?.backend),
            None => unchecked(plan).await,
        }
    }

    /// With wgpu, how near a plan comes to the GPU's limits, with the kernels that it would get.
    pub(crate) async fn profile(&self, plan: &Arc<Plan>, prompt: usize) -> Result<Option<Profile>> {
        let Some(named) = self.wgpu() else {
            return Ok(None);
        };
        let gpu = match self.tunes {
            true => kernels::choose(named, plan).await?.0.gpu(),
            false => named.clone(),
        };
        gpu.profile(plan, prompt).await.map(Some)
    }

    pub(crate) fn wgpu(&self) -> Option<&tokenrail_webgpu::Gpu> {
        match &self.gpu {
            Some(Gpu::Wgpu(gpu)) => Some(gpu),
            _ => None,
        }
    }

    pub(crate) fn is_gpu(&self) -> bool {
        self.gpu.is_some()
    }

    pub(crate) fn describe(&self) -> String {
        self.gpu
            .as_ref()
            .map_or("the CPU".to_owned(), Gpu::describe)
    }
}

#[cfg(test)]
mod tests {

    use pollster::block_on;
    use tokenrail_engine::{LoadOptions, Model};
    use tokenrail_webgpu::Gpu as Wgpu;
    use tokenrail_webgpu::sabotage::Narrowing;

    use super::*;
    use crate::files::ModelFiles;

    /// The back end that a choice ends on when the GPU is `gpu`, and its warning.
    fn settle(backend: Choice, gpu: &Wgpu) -> Result<(&'static str, String)> {
        settle_by(backend, gpu, async |device, plan| {
            Ok(device.create(plan).await?.name)
        })
    }

    fn settle_by<T>(
        backend: Choice,
        gpu: &Wgpu,
        create: impl AsyncFn(&Device, Arc<Plan>) -> Result<T>,
    ) -> Result<(T, String)> {
        let tiny = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/tiny-llama");
        let mut files = ModelFiles::locate(tiny)?;
        let source = files.source();
        let model = block_on(Model::open(&mut files, &source, &LoadOptions::default()))?;
        let attempt = async |device: &Device| create(device, Arc::clone(model.plan())).await;
        let mut warning = String::new();
        let args = DeviceArgs {
            backend,
            // All, so that there is no race with the CPU.
            gpu_layers: Some(2),
            no_graphs: false,
            threads: None,
            kernels: KernelArgs::default(),
        };
        let device = args.device(Some(Gpu::Wgpu(Box::new(gpu.clone()))))?;
        let created = block_on(args.settle_on(device, attempt, |text| warning = text))?;
        Ok((created, warning))
    }

    #[test]
    fn only_a_mac_whose_wgpu_is_wrong_goes_on_to_metal() {
        let next = |code, is_mac| successor(Choice::Wgpu, code, is_mac).map(Choice::name);
        assert_eq!(next(Code::BackendFailed, true), Some("metal"));
        assert_eq!(next(Code::BackendFailed, false), Some("cuda"));
        // That is how losing the race with the CPU is told.
        assert_eq!(next(Code::BackendUnavailable, true), None);
    }

    #[test]
    fn auto_leaves_a_faulty_gpu_and_says_why_but_a_named_one_fails() {
        let Ok(gpu) = block_on(Wgpu::open()) else {
            return tokenrail_test_support::skip("there is no GPU adapter");
        };
        assert_eq!(settle(Choice::Auto, &gpu), Ok(("wgpu", String::new())));
        let check = |gpu: &Wgpu, code, cause| {
            let (name, warning) = settle(Choice::Auto, gpu).unwrap();
            assert!(
                name == "cpu" && warning.contains(cause),
                "{name}: {warning}"
            );
            let error = settle(Choice::Wgpu, gpu).unwrap_err();
            assert!(
                error.code() == code && error.to_string().contains(cause),
                "{error}"
            );
        };
        let narrowed = gpu.narrowing(Narrowing::ManyRows);
        check(&narrowed, Code::BackendFailed, "self-check (linear BF16");
        // As for an image encoder.
        let whole =
            async |device: &Device, plan| device.create_whole(plan).await.map(|_| device.is_gpu());
        let (is_gpu, warning) = settle_by(Choice::Auto, &narrowed, whole).unwrap();
        assert!(!is_gpu && warning.contains("self-check"), "{warning}");
        let invalid = gpu.editing(&[("fn main", "fn fn")]);
        check(&invalid, Code::BackendFailed, "Validation");
        gpu.lose();
        check(&gpu, Code::DeviceLost, "lost");
    }
}
