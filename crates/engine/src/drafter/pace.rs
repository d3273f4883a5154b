//! What drafts have been costing and gaining, and so whether one more guess is worth its time.

/// With so many, a step has few enough rows for the kernels of decoding, even if it has to run
/// those of the last draft again.
pub(super) const MOST_GUESSES: usize = 7;
/// Guesses are sorted into so many classes, by the probability that the draft model gives them.
const CLASSES: usize = 8;
/// What a row is hoped to add to a pass, until it has been timed. That is low, so that it is tried.
const HOPED_ROW: f64 = 0.05;
/// Rounds before a plain pass is at its usual speed, which on a GPU takes steps in flight.
const WARM_UP: u32 = 4;
/// How many guesses' worth of trust goes to the draft model's own probability.
const PRIOR: f64 = 0.5;
/// Each guess leaves so much of the weight of those before it.
const MEMORY: f64 = 0.99;

#[derive(Clone, Copy, Default)]
struct Class {
    guesses: f64,
    right: f64,
}

/// Times are in seconds, and 0 until they have been measured.
#[derive(Default)]
pub(super) struct Pace {
    /// Of the model's pass, by the guesses that it checks.
    passes: [f64; MOST_GUESSES + 1],
    /// Of the draft model's pass that makes one guess.
    pub(super) guess: Average,
    /// Of each token of a long text that the draft model reads.
    pub(super) reading: Average,
    /// Of a round of guessing and checking, and the tokens that came of it.
    round: f64,
    gained: f64,
    rounds: u32,
    classes: [Class; CLASSES],
}

/// A running average of times. One slow run, as a first is, must not keep more from being tried.
#[derive(Default)]
pub(super) struct Average {
    seconds: f64,
    runs: u32,
}

impl Average {
    pub(super) fn add(&mut self, seconds: f64) {
        self.runs = self.runs.saturating_add(1);
        self.seconds = match self.runs <= 2 || seconds < self.seconds / 3.0 {
            true => seconds,
            false => self.seconds + (seconds.min(3.0 * self.seconds) - self.seconds) / 8.0,
        };
    }

    pub(super) fn seconds(&self) -> f64 {
        if self.runs > 1 { self.seconds } else { 0.0 }
    }
}

fn class_of(probability: f32) -> usize {
    ((probability * CLASSES as f32) as usize).min(CLASSES - 1)
}

impl Pace {
    /// Whether there is a plain pass to compare with.
    pub(super) fn is_timed(&self) -> bool {
        self.rounds >= WARM_UP
    }

    /// Whether the latest rounds gave their tokens clearly sooner than plain passes would have.
    pub(super) fn has_paid(&self) -> bool {
        self.round < 0.95 * self.gained * self.passes[0]
    }

    /// How likely a guess is to be right, if those before it are.
    pub(super) fn chance(&self, probability: f32) -> f64 {
        self.chance_in(class_of(probability))
    }

    fn chance_in(&self, class: usize) -> f64 {
        let Class { guesses, right } = self.classes[class];
        (right + PRIOR * (class as f64 + 0.5) / CLASSES as f64) / (guesses + PRIOR)
    }

    /// The time that checking one more guess is expected to save, given the chance that all are right.
    pub(super) fn gain_of_checking(&self, earlier: usize, chance: f64) -> f64 {
        let token = (self.round / self.gained).min(self.passes[0]);
        chance * token - (self.passes[earlier + 1] - self.passes[earlier])
    }

    /// Whether to make a guess after so many, which are all right with this chance.
    pub(super) fn is_worth_guessing(&self, earlier: usize, chance: f64) -> bool {
        let (mut gain, mut weights) = (0.0, 0.0);
        for (index, class) in self.classes.iter().enumerate() {
            let checked = self.gain_of_checking(earlier, chance * self.chance_in(index));
            gain += (class.guesses + PRIOR) * checked.max(0.0);
            weights += class.guesses + PRIOR;
        }
        gain / weights > self.guess.seconds()
    }

    pub(super) fn learn_guess(&mut self, probability: f32, was_right: bool) {
        for class in &mut self.classes {
            class.guesses *= MEMORY;
            class.right *= MEMORY;
        }
        let class = &mut self.classes[class_of(probability)];
        class.guesses += 1.0;
        class.right += f64::from(was_right);
    }

    /// Takes a round whose pass checked so many guesses.
    pub(super) fn learn_round(
        &mut self,
        checked: usize,
        [guessing, pass]: [f64; 2],
        tokens: usize,
    ) {
        if !self.is_timed() {
            self.rounds += 1;
            self.passes = std::array::from_fn(|rows| pass * (1.0 + HOPED_ROW * rows as f64));
        }
        let error = (pass / self.passes[checked]).clamp(0.5, 2.0) - 1.0;
        // Some of it is the machine's load or the text's length, which all passes share.
        (self.passes.iter_mut()).for_each(|it| *it *= 1.0 + error / 16.0);
        self.passes[checked] *= 1.0 + error / 6.0;
        let own = self.passes[checked];
        (self.passes[..checked].iter_mut()).for_each(|it| *it = it.min(own));
        // A length that once seemed slow is tried again in time.
        for longer in checked + 1..=MOST_GUESSES {
            let shorter = self.passes[longer - 1];
            let hoped = shorter + HOPED_ROW * self.passes[0];
            let pass = &mut self.passes[longer];
            *pass = (*pass + (hoped - *pass).min(0.0) / 200.0).max(shorter);
        }
        self.round += (guessing + pass.min(2.0 * own) - self.round) / 32.0;
        self.gained += (tokens as f64 - self.gained) / 32.0;
    }
}
