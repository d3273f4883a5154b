//! The folders that PEFT saves.

use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input};
use serde_json::Value;
use tokenrail_error::{Code, Error, Result};
use tokenrail_weights::{Files, safetensors};

use super::read::{AdapterHeader, pair_up, unsupported};
use crate::json::Json;

const CONFIG: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";
const PICKLE: &str = "adapter_model.bin";
/// What PEFT puts before the name of each of the model's modules.
const WRAPPER: &str = "base_model.model.";

const READ: [&str; 5] = [
    "peft_type",
    "init_lora_weights",
    "lora_alpha",
    "alpha_pattern",
    "use_rslora",
];
/// These only decide which tensors there are, and their shapes.
const SHOWN_BY_TENSORS: [&str; 7] = [
    "r",
    "rank_pattern",
    "target_modules",
    "exclude_modules",
    "layers_to_transform",
    "layers_pattern",
    "bias",
];
/// These describe the adapter, serve in training or merging, or need another that is refused.
const HARMLESS: [&str; 19] = [
    "task_type",
    "auto_mapping",
    "peft_version",
    "base_model_name_or_path",
    "revision",
    "inference_mode",
    "lora_dropout",
    "fan_in_fan_out",
    "runtime_config",
    "megatron_core",
    "qalora_group_size",
    "eva_config",
    "loftq_config",
    "corda_config",
    "astra_config",
    "lora_ga_config",
    "ensure_weight_tying",
    "unsloth_training_method",
    "unsloth_load_in_4bit",
];
/// Others, such as PiSSA, start by taking a part out of the model's own weights.
const PLAIN_STARTS: [&str; 3] = ["gaussian", "eva", "orthogonal"];

const MAX_PATTERN_BYTES: usize = 256 << 10;
const MAX_NFA_BYTES: usize = 8 << 20;

pub(super) async fn open(files: &mut impl Files) -> Result<AdapterHeader> {
    let Some(config) = Json::open(files, CONFIG).await? else {
        return Err(missing(files, CONFIG));
    };
    let mut scales = Scales::of(&config).map_err(|error| error.at(files.describe(CONFIG)))?;
    if files.size(WEIGHTS).await?.is_none() {
        let Ok(Some(_)) = files.size(PICKLE).await else {
            return Err(missing(files, WEIGHTS));
        };
        let message = format!("this format is not supported. Save the adapter again, as {WEIGHTS}");
        let error = Code::ModelUnsupported.error(message);
        return Err(error.at(files.describe(PICKLE)));
    }
    let tensors = safetensors::open(files, WEIGHTS).await?.tensors()?;
    let place = files.describe(WEIGHTS);
    let scale_of = &mut |target: &str, rank| scales.of_module(module_of(target), rank);
    let pairs = pair_up(&tensors, [".lora_A.weight", ".lora_B.weight"], scale_of);
    let mut pairs = pairs.map_err(|error| error.at(&place))?;
    for pair in &mut pairs {
        pair.target = module_of(&pair.target).to_owned();
    }
    Ok(AdapterHeader {
        gguf_architecture: None,
        tensors,
        pairs,
        place,
    })
}

fn module_of(name: &str) -> &str {
    name.strip_prefix(WRAPPER).unwrap_or(name)
}

fn missing(files: &impl Files, name: &str) -> Error {
    let message = format!(
        "there is no {name} here. An adapter is a GGUF file, or a folder with {CONFIG} and {WEIGHTS}"
    );
    Code::ModelNotFound.error(message).at(files.describe(""))
}

/// Refuses every setting that is on, unless it is known to be honoured or harmless.
fn check(config: &Json) -> Result<()> {
    let kind: String = config.require("peft_type")?;
    if kind != "LORA" {
        return Err(unsupported(&format!("`peft_type` is {kind:?}")));
    }
    if let Some(Value::String(start)) = config.get("init_lora_weights")?
        && !PLAIN_STARTS.contains(&start.to_ascii_lowercase().as_str())
    {
        return Err(unsupported(&format!("`init_lora_weights` is {start:?}")));
    }
    let known = [&READ[..], &SHOWN_BY_TENSORS, &HARMLESS].concat();
    for key in config.keys().filter(|key| !known.contains(key)) {
        match config.get(key)? {
            None | Some(Value::Bool(false)) => {}
            Some(Value::Array(list)) if list.is_empty() => {}
            Some(Value::Object(members)) if members.is_empty() => {}
            Some(_) => return Err(unsupported(&format!("`{key}` is set"))),
        }
    }
    Ok(())
}

/// What each module's `B × A` is multiplied by.
struct Scales {
    alpha: f32,
    /// The patterns of modules that have alphas of their own, and those alphas.
    exceptions: Option<(DFA, Cache, Vec<f32>)>,
    divides_by_root: bool,
}

impl Scales {
    fn of(config: &Json) -> Result<Self> {
        check(config)?;
        let (listed, mut exceptions) = (config.object("alpha_pattern")?, None);
        let patterns = Vec::from_iter(listed.keys().map(|key| format!(r"(.*\.)?({key})$")));
        if !patterns.is_empty() {
            let dfa = compile(&patterns).ok_or_else(bad_patterns)?;
            let alphas = listed.keys().map(|key| listed.require(key));
            let cache = dfa.create_cache();
            exceptions = Some((dfa, cache, alphas.collect::<Result<_>>()?));
        }
        Ok(Self {
            alpha: config.get("lora_alpha")?.unwrap_or(8.0),
            exceptions,
            divides_by_root: config.get("use_rslora")?.unwrap_or(false),
        })
    }

    fn of_module(&mut self, module: &str, rank: usize) -> Result<f32> {
        let mut alpha = self.alpha;
        if let Some((dfa, cache, alphas)) = &mut self.exceptions {
            // Of the patterns that match, this finds the first, as PEFT does.
            let found = dfa.try_search_fwd(cache, &Input::new(module).anchored(Anchored::Yes));
            let found = found.map_err(|_| bad_patterns())?;
            alpha = found.map_or(alpha, |found| alphas[found.pattern().as_usize()]);
        }
        Ok(match self.divides_by_root {
            true => alpha / (rank as f32).sqrt(),
            false => alpha / rank as f32,
        })
    }
}

fn compile(patterns: &[String]) -> Option<DFA> {
    if patterns.iter().map(String::len).sum::<usize>() > MAX_PATTERN_BYTES {
        return None;
    }
    let nfa = thompson::Config::new()
        .which_captures(WhichCaptures::None)
        .nfa_size_limit(Some(MAX_NFA_BYTES))
        .utf8(false);
    // A search that keeps filling the cache gives up, which bounds its time.
    let limits = DFA::config()
        .cache_capacity(MAX_NFA_BYTES)
        .minimum_cache_clear_count(Some(8));
    let mut builder = DFA::builder();
    builder.syntax(syntax::Config::new().unicode(false).utf8(false));
    let built = builder.configure(limits).thompson(nfa).build_many(patterns);
    built.ok()
}

fn bad_patterns() -> Error {
    Code::ModelUnsupported.error(
        "the keys of `alpha_pattern` are malformed, too intricate, or look around, which is not \
         supported. Name the modules plainly",
    )
}
