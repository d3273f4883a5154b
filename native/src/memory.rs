//! How long a context this machine has memory for.

use sysinfo::System;
use tokenrail_engine::{Capacity, Code, Model, Result};
use tokenrail_plan::{Keeper, Plan, Rooms};

use crate::device::Created;

/// Half of what is not `taken`. The rest is for the system and other programs.
fn spare_bytes(taken: u64) -> u64 {
    let Ok(mut system) = System::new() else {
        return 0;
    };
    system.refresh_memory();
    let container = system
        .cgroup_limits()
        .map_or(u64::MAX, |it| it.total_memory);
    let total = system.total_memory().min(container);
    total.saturating_sub(taken) / 2
}

/// Bounds a model's context by the memory that its back end can have, when so many bytes go to
/// what runs `beside` it.
pub(crate) async fn fit(model: &mut Model, created: &mut Created, beside: u64) -> Result<()> {
    let plan = model.plan();
    let spare = spare_bytes(plan.weight_bytes() + beside);
    let mut capacity = model.capacity_of(created.backend.as_mut(), spare);
    // Only wgpu doesn't say what is free.
    if let (Some(keeper), "wgpu") = (created.backend.keeper(), created.name) {
        capacity = try_out(keeper, plan, capacity).await?;
    }
    model.fit(capacity);
    Ok(())
}

/// As much of a capacity as a device gives memory for.
async fn try_out(keeper: &mut dyn Keeper, plan: &Plan, wanted: Capacity) -> Result<Capacity> {
    let Some(least) = plan.first_room else {
        return Ok(wanted);
    };
    let Capacity {
        mut slots,
        mut sequences,
    } = wanted;
    while slots > least || sequences > 1 {
        let mut rooms = vec![0; plan.sequences()];
        // From nothing, so that nothing is copied, and the new memory is never touched.
        keeper.resize(&rooms).await?;
        let blocks = slots.max(least) / Rooms::BLOCK;
        for (index, room) in rooms[..sequences].iter_mut().enumerate() {
            let share = ((blocks + index) / sequences).max(1);
            *room = plan.stride().min(share * Rooms::BLOCK);
        }
        match keeper.resize(&rooms).await {
            Ok(()) => break,
            Err(error) if error.code() != Code::OutOfMemory => return Err(error),
            Err(_) if slots > least => slots -= slots.div_ceil(4),
            Err(_) => sequences -= 1,
        }
    }
    if slots < wanted.slots {
        // Growing holds some buffers twice.
        slots -= slots / 8;
    }
    Ok(Capacity { slots, sequences })
}

#[cfg(test)]
mod tests {
    use std::future::ready;
    use std::ops::Range;

    use pollster::block_on;
    use tokenrail_engine::{LoadOptions, LocalFuture, Source};
    use tokenrail_plan::Piece;
    use tokenrail_test_support::{Folder, fixture};

    use super::*;

    /// A device with memory for so many slots, of which each sequence's states take as much as 100.
    struct Device(usize);

    impl Keeper for Device {
        fn most_slots(&mut self, _: u64, _: usize) -> usize {
            usize::MAX
        }

        fn resize<'a>(&'a mut self, rooms: &'a [usize]) -> LocalFuture<'a, Result<()>> {
            let used = rooms
                .iter()
                .filter(|&&room| room > 0)
                .map(|room| room + 100);
            let fits = (used.sum::<usize>() <= self.0).then_some(());
            Box::pin(ready(fits.ok_or_else(|| Code::OutOfMemory.error("full"))))
        }

        fn copy_slots(&mut self, _: usize, _: usize, _: Range<usize>) -> bool {
            unreachable!()
        }

        fn read<'a>(&'a mut self, _: &'a [Piece]) -> LocalFuture<'a, Result<Vec<u8>>> {
            unreachable!()
        }

        fn write(&mut self, _: &[Piece], _: &[u8]) -> Result<()> {
            unreachable!()
        }
    }

    #[test]
    fn a_device_that_does_not_say_what_is_free_is_given_less_until_it_fits() {
        let fitted = |memory| {
            let options = LoadOptions {
                default_context: 1024,
                grows: true,
                sequences: 4,
                ..LoadOptions::default()
            };
            let files = &mut Folder(fixture("tiny-llama"));
            let mut model = block_on(Model::open(files, &Source::Folder, &options)).unwrap();
            let found = block_on(try_out(&mut Device(memory), model.plan(), model.capacity()));
            model.fit(found.unwrap());
            let Capacity { slots, sequences } = model.capacity();
            (model.context(), slots, sequences)
        };
        assert_eq!(fitted(9000), (2048, 8192, 4));
        let (context, slots, sequences) = fitted(5000);
        assert!((2500..4600).contains(&slots) && (context, sequences) == (2048, 4));
        assert_eq!(fitted(1250), (1024, 1024, 2));
        assert_eq!(fitted(1124), (1024, 1024, 1));
    }
}
