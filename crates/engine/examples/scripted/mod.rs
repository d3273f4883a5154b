//! An engine whose model costs nothing, so that all the time measured is the engine's own.

use pollster::block_on;
use tokenrail_engine::{Backend, Engine, Files, LoadOptions, Model, Result, Source, Step};
use tokenrail_plan::{
    BufferId, Chooser, Keeper, LocalFuture, Probe, Rounding, RowSource, Traits, WeightId,
};
use tokenrail_test_support::fixture;

/// The tiny model, with a context of two million.
struct Stretched;

impl Stretched {
    fn file(name: &str) -> Option<Vec<u8>> {
        let bytes = std::fs::read(fixture("tiny-llama").join(name)).ok()?;
        let stretch = || String::from_utf8_lossy(&bytes).replace("2048", "2000000");
        Some(if name == "config.json" {
            stretch().into()
        } else {
            bytes
        })
    }
}

impl Files for Stretched {
    fn describe(&self, name: &str) -> String {
        name.to_owned()
    }

    async fn size(&mut self, name: &str) -> Result<Option<u64>> {
        Ok(Self::file(name).map(|bytes| bytes.len() as u64))
    }

    async fn read(&mut self, name: &str, offset: u64, into: &mut [u8]) -> Result<()> {
        let bytes = Self::file(name).unwrap_or_default();
        into.copy_from_slice(&bytes[offset as usize..][..into.len()]);
        Ok(())
    }
}

struct Reciter {
    next: Box<dyn FnMut(usize, u32) -> u32>,
    vocabulary: usize,
    logits: Vec<f32>,
}

impl Backend for Reciter {
    fn traits(&self) -> Traits {
        Traits {
            rounding: Rounding::None,
            rewind: None,
        }
    }

    fn read_on_demand(&mut self, _: WeightId, _: RowSource) -> bool {
        false
    }

    fn write_rows(&mut self, _: BufferId, _: &[f32]) -> Result<()> {
        Ok(())
    }

    fn keeper(&mut self) -> Option<&mut dyn Keeper> {
        None
    }

    fn chooser(&mut self) -> Option<&mut dyn Chooser> {
        None
    }

    fn probe(&mut self) -> Option<&mut dyn Probe> {
        None
    }

    fn write_weight(&mut self, _: WeightId, _: usize, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn submit(&mut self, step: Step<'_>) -> Result<()> {
        let rows = step.rows.iter();
        let wanted = Vec::from_iter(rows.map(|row| (self.next)(row.slot(), row.token)));
        self.logits = vec![0.0; step.outputs.len() * self.vocabulary];
        for (logits, &row) in self.logits.chunks_mut(self.vocabulary).zip(step.outputs) {
            logits[wanted[row as usize] as usize] = 1.0;
        }
        Ok(())
    }

    fn finish(&mut self) -> LocalFuture<'_, Result<&[f32]>> {
        Box::pin(async { Ok(self.logits.as_slice()) })
    }
}

pub fn model() -> Result<Model> {
    let options = LoadOptions {
        context: Some(2_000_000),
        ..LoadOptions::default()
    };
    block_on(Model::open(&mut Stretched, &Source::Folder, &options))
}

/// `next` is told each position and its token, and gives the token that the model wants after it.
pub fn engine(model: Model, next: impl FnMut(usize, u32) -> u32 + 'static) -> Result<Engine> {
    let backend = Reciter {
        next: Box::new(next),
        vocabulary: model.plan().tokens,
        logits: Vec::new(),
    };
    Engine::new(model, Box::new(backend))
}
