//! Logit bias and penalties, which touch only the few tokens that have one.

use std::collections::BTreeMap;

use crate::Settings;

#[derive(Clone, Copy, Debug, Default)]
struct Adjustment {
    bias: f32,
    times_generated: u32,
}

#[derive(Clone, Debug)]
pub(crate) struct Adjustments {
    by_token: BTreeMap<u32, Adjustment>,
    adjusted: Vec<f32>,
}

impl Adjustments {
    pub(crate) fn new(settings: &Settings) -> Self {
        let mut by_token = BTreeMap::<u32, Adjustment>::new();
        for &(token, bias) in &settings.logit_bias {
            by_token.entry(token).or_default().bias = bias;
        }
        Self {
            by_token,
            adjusted: Vec::new(),
        }
    }

    pub(crate) fn count(&mut self, token: u32) {
        let times = &mut self.by_token.entry(token).or_default().times_generated;
        *times = times.saturating_add(1);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_token.is_empty()
    }

    /// One token's adjusted logit.
    pub(crate) fn of(&self, token: u32, logit: f32, settings: &Settings) -> f32 {
        let adjustment = self.by_token.get(&token);
        adjustment.map_or(logit, |adjustment| adjustment.apply(logit, settings))
    }

    /// The adjusted logits. Each is finite exactly when it was before.
    pub(crate) fn apply<'a>(&'a mut self, logits: &'a [f32], settings: &Settings) -> &'a [f32] {
        if self.by_token.is_empty() {
            return logits;
        }
        logits.clone_into(&mut self.adjusted);
        for (&token, adjustment) in &self.by_token {
            if let Some(logit) = self.adjusted.get_mut(token as usize)
                && logit.is_finite()
            {
                *logit = adjustment.apply(*logit, settings);
            }
        }
        &self.adjusted
    }
}

impl Adjustment {
    /// Works in f64, where no product of two f32s overflows, and then saturates.
    fn apply(self, logit: f32, settings: &Settings) -> f32 {
        let mut logit = f64::from(logit) + f64::from(self.bias);
        if self.times_generated > 0 {
            let repeat = f64::from(settings.repeat_penalty);
            logit = if logit < 0.0 {
                logit * repeat
            } else {
                logit / repeat
            };
            logit -= f64::from(settings.presence_penalty)
                + f64::from(settings.frequency_penalty) * f64::from(self.times_generated);
        }
        (logit as f32).clamp(f32::MIN, f32::MAX)
    }
}
