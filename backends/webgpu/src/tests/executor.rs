//! Fetches in flight, the device's clock, and profiles.

use tokenrail_dispatch::{Executor, Fetch, Memory, Program, Region};
use tokenrail_error::Code;

use super::*;
use crate::GpuExecutor;
use crate::api::Device;

/// Writes a number, and asks for it back.
fn echo(executor: &mut GpuExecutor, number: u32) -> Fetch {
    let (memory, bytes) = (Program::STEP, 0..4);
    executor.write(memory, 0, &number.to_le_bytes()).unwrap();
    (executor.run_and_fetch(&[], &[Region { memory, bytes }])).unwrap()
}

#[test]
fn fetches_keep_their_own_bytes_in_any_order_and_share_a_few_buffers() {
    let Some(gpu) = shared() else { return };
    let mut backend = block_on(gpu.backend(llama(1, 8).plan)).unwrap();
    let executor = backend.executor();
    for first in (0..20u32).step_by(5) {
        let numbers = first..first + 5;
        let mut fetches: Vec<_> = numbers.map(|n| (n, echo(executor, n))).collect();
        drop(fetches.remove(2));
        for (number, fetch) in fetches.into_iter().rev() {
            assert_eq!(block_on(fetch).unwrap(), number.to_le_bytes());
        }
        assert_eq!(executor.staging.idle(), 5);
    }
}

#[test]
fn a_failed_write_fails_one_fetch_and_a_failed_upload_all_even_if_the_first_is_dropped() {
    let Some(gpu) = shared() else { return };
    let mut backend = block_on(gpu.backend(llama(1, 8).plan)).unwrap();
    let (executor, past_the_end) = (backend.executor(), 1 << 30);
    let code = |fetch| block_on::<Fetch>(fetch).err().map(|error| error.code());
    executor.write(Memory(1), past_the_end, &[0; 4]).unwrap();
    let fetches = [1, 2].map(|number| echo(executor, number));
    assert_eq!(fetches.map(code), [Some(Code::BackendFailed), None]);

    let earlier = echo(executor, 3);
    executor.upload(Memory(1), past_the_end, &[0; 4]).unwrap();
    drop(echo(executor, 4));
    assert_eq!(code(earlier), None);
    for number in [5, 6] {
        assert_eq!(code(echo(executor, number)), Some(Code::BackendFailed));
    }
}

#[test]
fn launches_are_timed_with_timestamps_or_without() {
    let Some(gpu) = shared() else { return };
    let plain = Gpu {
        clock: None,
        ..gpu.clone()
    };
    for gpu in [gpu, plain] {
        let mut backend = load(&llama(1, 8), &gpu, gpu.tuning());
        run(&mut backend, 0..1);
        let step = (backend.program()).schedule(Step::new(&rows(0..1), &[0]), 0..99);
        let seconds = block_on(backend.executor().time(&step[0].launches).unwrap()).unwrap();
        // A unit that was wrong by a factor of a million would be outside.
        assert!((1e-6..60.0).contains(&seconds), "{seconds}");
    }
}

#[test]
#[ignore = "needs VK_EXT_memory_budget; `cargo xtask test --only variants` runs it"]
fn memory_past_the_drivers_budget_is_refused() {
    let plan = llama(1, 8).plan;
    let load = async |share| {
        let gpu = Gpu::new(Device::open_with(share, |_| false).await?);
        gpu.backend(Arc::clone(&plan)).await.map(drop)
    };
    assert_eq!(block_on(load(95)), Ok(()));
    let refusal = block_on(load(0)).unwrap_err();
    assert!(refusal.to_string().contains("memory"), "{refusal}");
}

#[test]
fn a_profile_has_every_launch_of_a_step_and_shares_that_follow_from_its_times() {
    let Some(gpu) = shared() else { return };
    let profile = block_on(gpu.profile(&llama(2, 8).plan, 100)).unwrap();
    let (decode, prefill) = (&profile.decode, profile.prefill.as_ref().unwrap());
    let launches = |name: &str| {
        let named = decode.kernels.iter().filter(|it| it.name.contains(name));
        named.map(|kernel| kernel.launches).sum::<usize>()
    };
    assert_eq!([launches(""), launches("matvec Q4_0")], [3 + 2 * 6, 2]);
    assert!(decode.kernels.iter().all(|kernel| kernel.seconds > 0.0));

    // A layer has 128 rows of Q4_0 and 256 of Q8_0, the head 100 of Q8_0, and a row 64 weights.
    let cache = llama(2, 8).plan.cache_bytes();
    let bytes = (2 * (128 * 36 + 256 * 68) + 100 * 68 + cache) as f64;
    let products = f64::from((8 * 2 * 384 + 100) * 64);
    let implied = [
        decode.share * decode.seconds * profile.bytes_per_second,
        prefill.share * prefill.seconds * profile.multiply_adds_per_second,
    ];
    assert_eq!(implied.map(f64::round), [bytes, products]);
    assert!(profile.to_string().contains("% of the bandwidth\n"));
}
