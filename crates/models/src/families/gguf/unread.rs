//! A key of a model's own architecture that its family doesn't read may change what the model
//! computes. So it is refused, unless it is known not to.

use tokenrail_error::{Code, Result};

use super::{Header, key};

const HARMLESS: &[&str] = &[
    // The tensors' shapes say the same, and are checked.
    key::VOCABULARY,
    key::CACHED_HEADS,
    key::WINDOW_VALUE_SIZE,
    key::SHARED_WIDTH,
    key::SHARED_EXPERTS,
    key::DENSE_LAYERS,
    "attention.head_dim",
    "classifier.output_labels",
    // These are read wherever there are experts, YaRN or that kind of norm.
    key::EXPERTS,
    key::PICKS,
    key::AMONG_PICKS,
    key::EXPERT_SCALE,
    key::GATING,
    key::GROUPS,
    key::PICKED_GROUPS,
    key::YARN_TURNS[0],
    key::YARN_TURNS[1],
    key::YARN_MAGNITUDE,
    key::YARN_TRUNCATES,
    key::YARN_WEIGHT,
    key::RMS_EPSILON,
    key::LAYER_NORM_EPSILON,
    // A token of text has the same position along each of an image's axes.
    key::ROPE_SECTIONS,
    "rope.section_order",
    // Embeddings are always normalised, and the rest only say how the file was made.
    "normalize_embeddings",
    key::GRANITE_ROTATES,
    "tensor_data_layout",
];

/// Keys that change nothing when they have this value.
const IDLE: &[(&str, f32)] = &[
    (key::SCORE_CAP, 0.0),
    (key::LOGIT_CAP, 0.0),
    (key::GROWTH_RATE, 0.0),
    ("attention.clamp_kqv", 0.0),
    ("attention.max_alibi_bias", 0.0),
    ("rope.scaling.yarn_ext_factor", 1.0),
    ("rope.scaling.extrapolation_factor", 1.0),
];

impl Header<'_> {
    /// Counts a key as read, or with a final dot, all that start so.
    pub(in crate::families) fn pass_over(&self, key: &'static str) {
        let mut read = self.read.borrow_mut();
        if !read.contains(&key) {
            read.push(key);
        }
    }

    pub(in crate::families) fn check_unread(&self) -> Result<()> {
        let (start, read) = (self.full_name(""), self.read.borrow());
        for name in self.metadata.keys() {
            let Some(key) = name.strip_prefix(&start) else {
                continue;
            };
            let covers = |own: &&str| key == *own || own.ends_with('.') && key.starts_with(own);
            let is_idle = |&(own, value): &(&str, f32)| {
                key == own && self.metadata.get(name) == Ok(Some(value))
            };
            if !(read.iter().chain(HARMLESS).any(covers) || IDLE.iter().any(is_idle)) {
                return Err(Code::ModelUnsupported.error(format!(
                    "the setting `{name}` is not supported, and may change the model's results"
                )));
            }
        }
        Ok(())
    }
}
