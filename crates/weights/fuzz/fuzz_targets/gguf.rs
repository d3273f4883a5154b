#![no_main]

use tokenrail_weights::gguf::Gguf;
use tokenrail_weights_fuzz::{Memory, read_tensors};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for mut files in Memory::readings(bytes) {
        let Ok(Gguf { metadata, table }) = pollster::block_on(Gguf::open(&mut files, "m")) else {
            continue;
        };
        for key in metadata.keys() {
            drop((
                metadata.get::<u32>(key),
                metadata.get::<f32>(key),
                metadata.get::<bool>(key),
                metadata.get::<String>(key),
                metadata.get::<Vec<i32>>(key),
                metadata.get::<Vec<f32>>(key),
                metadata.get::<Vec<String>>(key),
            ));
        }
        read_tensors(&table, &mut files);
    }
});
