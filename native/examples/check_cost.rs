//! Measures what checking values adds to the time that a GGUF takes to load on the CPU.
//!
//! `cargo run --release --example check_cost FILE.gguf`
//!
//! The check can't be turned off, so each round times a load, and then times the check alone on
//! pieces of the same size that have just been read, as they are in a load.

use std::error::Error;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokenrail_cpu::CpuBackend;
use tokenrail_engine::{Code, Files, LoadOptions, Model, Result, Source};
use tokenrail_weights::gguf::Gguf;

const ROUNDS: usize = 9;
const PIECE_VALUES: usize = 1 << 20;

struct OneFile(File);

impl Files for OneFile {
    fn describe(&self, name: &str) -> String {
        name.to_owned()
    }

    async fn size(&mut self, _: &str) -> Result<Option<u64>> {
        Ok(self.0.metadata().ok().map(|metadata| metadata.len()))
    }

    async fn read(&mut self, _: &str, offset: u64, into: &mut [u8]) -> Result<()> {
        let read = self.0.seek(SeekFrom::Start(offset));
        let read = read.and_then(|_| self.0.read_exact(into));
        read.map_err(|error| Code::Io.error(error.to_string()))
    }
}

async fn time_load(file: &mut OneFile, name: &str) -> Result<Duration> {
    let start = Instant::now();
    let source = Source::Gguf(name.to_owned());
    let model = Model::open(file, &source, &LoadOptions::default()).await?;
    let mut backend = CpuBackend::new(Arc::clone(model.plan()), 0)?;
    model.write_weights(file, &mut backend, |_, _| {}).await?;
    Ok(start.elapsed())
}

async fn time_check(file: &mut OneFile, name: &str) -> Result<Duration> {
    let (mut spent, mut piece) = (Duration::ZERO, Vec::new());
    for tensor in Gguf::open(file, name).await?.table.tensors()? {
        let most = tensor.format.bytes_for(PIECE_VALUES);
        for done in (0..tensor.bytes).step_by(most) {
            piece.resize((tensor.bytes - done).min(most as u64) as usize, 0);
            file.read(name, tensor.offset + done, &mut piece).await?;
            let start = Instant::now();
            std::hint::black_box(tensor.format.find_damage(&piece));
            spent += start.elapsed();
        }
    }
    Ok(spent)
}

fn median(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1000.0
}

fn main() -> std::result::Result<(), Box<dyn Error>> {
    let name = std::env::args().nth(1).ok_or("give a GGUF file")?;
    let mut file = OneFile(File::open(&name)?);
    let (mut loads, mut checks) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        loads.push(pollster::block_on(time_load(&mut file, &name))?);
        checks.push(pollster::block_on(time_check(&mut file, &name))?);
    }
    let (load, check) = (median(loads), median(checks));
    let added = 100.0 * check / (load - check);
    println!("load {load:.0} ms, of which checks {check:.1} ms: they add {added:.1}%");
    Ok(())
}
