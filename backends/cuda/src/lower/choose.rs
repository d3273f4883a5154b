//! The memory and the launches of `choose.cu`.

use std::ffi::CStr;

use tokenrail_error::Result;
use tokenrail_plan::{Plan, Questioner};

use crate::driver::{Arguments, Launch, Span, THREADS};
use crate::kernels::{Family, MOST_STRIPES};
use crate::storage::Storage;
use crate::{Cuda, records};

/// What a plan that ends in logits has beside its [`Storage`].
pub(crate) struct Choosing {
    cuda: Cuda,
    pub(crate) questions: Span,
    /// One for each question.
    pub(crate) masks: Span,
    /// A row of logits for each step in flight.
    pub(crate) kept: Span,
    pub(crate) ledger: Span,
    stripes: usize,
    /// The structs `Choose` and `Follow`.
    choose: Arguments,
    follow: Arguments,
}

impl Choosing {
    pub(crate) fn new(cuda: &Cuda, plan: &Plan, storage: &Storage) -> Result<Option<Self>> {
        let (most, width) = (Questioner::most_questions(plan), plan.tokens);
        if most == 0 {
            return Ok(None);
        }
        let allocate = |words: usize| Span::allocate(&cuda.context, 4 * words, "shortlists");
        let stripes = width.next_multiple_of(THREADS).min(MOST_STRIPES);
        let questions = allocate(most * Questioner::QUESTION_WORDS)?;
        let masks = allocate(most * width.div_ceil(32))?;
        let kept = allocate(Questioner::DEPTH * width)?;
        let ledger = allocate(Questioner::ledger_words(plan))?;
        let choose = (Arguments::default().pointer(&questions))
            .pointer(&storage.buffers[plan.output.0])
            .pointer(&masks)
            .pointer(&kept)
            .pointer(&allocate(most * stripes)?)
            .pointer(&allocate(4 * most * stripes / THREADS)?)
            .pointer(&ledger)
            .integers(&[width, stripes]);
        let follow = (Arguments::default().pointer(&storage.records))
            .long(records::stride(plan) as u64)
            .pointer(&ledger);
        let choosing = Self {
            cuda: cuda.clone(),
            questions,
            masks,
            kept,
            ledger,
            stripes,
            choose,
            follow,
        };
        // No later launch can then be refused.
        choosing.shortlists(most)?;
        Ok(Some(choosing))
    }

    /// Answers so many questions.
    pub(crate) fn shortlists(&self, count: usize) -> Result<Vec<Launch>> {
        let launches = [(c"survey", self.stripes / THREADS), (c"shortlist", 1)];
        let launch = |(name, blocks)| self.launch(name, [blocks, count, 1], &self.choose);
        launches.into_iter().map(launch).collect()
    }

    /// Comes between a step's records and its ops.
    pub(crate) fn follow(&self) -> Result<Launch> {
        self.launch(c"follow", [1; 3], &self.follow)
    }

    fn launch(&self, name: &CStr, grid: [usize; 3], arguments: &Arguments) -> Result<Launch> {
        let function = self.cuda.kernel(Family::Choosing, name)?;
        Launch::new(function, grid, arguments.clone())
    }
}
