#![no_main]

use tokenrail_weights::safetensors;
use tokenrail_weights_fuzz::{Memory, read_tensors};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for mut files in Memory::readings(bytes) {
        if let Ok(table) = pollster::block_on(safetensors::open(&mut files, "m")) {
            read_tensors(&table, &mut files);
        }
    }
});
