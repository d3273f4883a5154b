//! Holds a chooser's shortlists to the logits that they are made of, and its guesses to the sampler.

use std::sync::Arc;

use fastrand::Rng;
use tokenrail_error::Result;
use tokenrail_plan::{
    Backend, Chooser, Limits, Plan, PlanBuilder, Question, Ready, Row, Step, Weight, WeightId,
};
use tokenrail_quant::Format;
use tokenrail_sampler::{Ask, Sampler, Settings, Shortlist};

/// What was wrong, if anything.
type Finding = Option<String>;

/// From a token and some noise to its logit.
type Shape = fn(usize, f32) -> f32;

/// Tokens in the vocabulary of the check that follows guesses.
const CHAIN: usize = 64;

/// A plan whose logits are its input. Its table has so many rows.
fn passing_on(rows: usize, tokens: usize, outputs: usize) -> Result<Arc<Plan>> {
    let mut plan = PlanBuilder::new(Limits {
        batch: outputs,
        outputs,
        slots: 16,
    });
    let table = plan.weight(Weight {
        name: "the table".to_owned(),
        format: Format::F32,
        rows,
        columns: tokens,
    });
    let input = plan.embed(table);
    let logits = plan.select(input);
    let mut plan = plan.finish(logits)?;
    plan.tokens = tokens;
    Ok(Arc::new(plan))
}

/// Runs the checks for a vocabulary of this size. There is no verdict if there is no chooser.
pub(crate) async fn judge(
    tokens: usize,
    create: &mut impl AsyncFnMut(Arc<Plan>) -> Result<Box<dyn Backend>>,
) -> Result<Option<Finding>> {
    let situations = situations(tokens);
    let mut backend = create(passing_on(1, tokens, situations.len())?).await?;
    // The table is read, although ready rows then replace what it gave.
    backend.write_weight(WeightId(0), 0, &vec![0; 4 * tokens])?;
    let Some(chooser) = backend.chooser() else {
        return Ok(None);
    };
    if let Some(failure) = check_lists(chooser, &situations).await? {
        return Ok(Some(Some(failure)));
    }
    let mut backend = create(passing_on(CHAIN, CHAIN, 1)?).await?;
    Ok(Some(check_following(backend.as_mut()).await?))
}

struct Situation {
    name: &'static str,
    logits: Arc<[f32]>,
    mask: Option<Vec<u32>>,
    settings: Settings,
}

fn situations(tokens: usize) -> Vec<Situation> {
    let mut rng = Rng::with_seed(tokens as u64);
    let greedy = Settings::default();
    let sampled = |top_k, top_p, min_p| Settings {
        temperature: 0.7,
        seed: top_k as u64,
        top_k,
        top_p,
        min_p,
        ..Settings::default()
    };
    // Of every 256 tokens, the mask allows about so many.
    let all: [(_, _, Option<u8>, Shape); 10] = [
        ("greedy", greedy.clone(), None, |_, x| x),
        ("a mask", greedy.clone(), Some(100), |_, x| x - 30.0),
        ("top-k", sampled(40, 0.9, 0.0), Some(200), |_, x| x / 4.0),
        ("the longest", sampled(512, 1.0, 0.05), None, |_, x| x),
        ("top-p", sampled(0, 0.8, 0.0), Some(250), |_, x| x),
        ("few allowed", sampled(200, 1.0, 0.0), Some(1), |_, x| x),
        ("ties", greedy.clone(), None, |id, x| match id % 701 {
            3 if id < 4000 => [0.0, -0.0][id / 701 % 2],
            _ => -1.0 - x,
        }),
        ("extremes", sampled(3, 1.0, 0.0), None, |_, x| {
            (x - 10.0) * 3e37
        }),
        ("all equal", greedy.clone(), None, |_, _| 1.5),
        ("a NaN", greedy, Some(1), |id, x| {
            [x, f32::NAN][usize::from(id == 1500)]
        }),
    ];
    let situation = |(name, settings, share, shape): (_, _, Option<u8>, Shape)| {
        // Few are high, as in a model.
        let logits = (0..tokens).map(|id| shape(id, -2.0 * (rng.f32() + 1e-4).ln() + 0.01));
        let logits = logits.collect();
        let mut word = |share| (0..32).fold(0, |word, _| word << 1 | u32::from(rng.u8(..) < share));
        let mask = share.map(|share| (0..tokens.div_ceil(32)).map(|_| word(share)).collect());
        Situation {
            name,
            logits,
            mask,
            settings,
        }
    };
    all.map(situation).into()
}

async fn check_lists(chooser: &mut dyn Chooser, situations: &[Situation]) -> Result<Finding> {
    let outputs = Vec::from_iter(0..situations.len() as u32);
    let rows = Vec::from_iter(outputs.iter().map(|&slot| Row::new(0, 0, slot)));
    let (mut ready, mut samplers, mut questions) = (Vec::new(), Vec::new(), Vec::new());
    for (output, situation) in situations.iter().enumerate() {
        let (row, values) = (output as u32, Arc::clone(&situation.logits));
        let sampler = Sampler::new(situation.settings.clone(), values.len())?;
        let mask = situation.mask.as_deref();
        questions.extend(sampler.ask(0).map(|ask| Question { output, mask, ask }));
        ready.push(Ready { row, values });
        samplers.push(sampler);
    }
    let ticket = chooser.start(Step {
        ready: &ready,
        ..Step::new(&rows, &outputs)
    })?;
    let lists = chooser.shortlists(ticket, &questions)?.await?;
    for (index, situation) in situations.iter().enumerate() {
        let (question, logits) = (&questions[index], &situation.logits);
        let picked = samplers[index].sample(logits, question.mask).ok();
        let list = lists.get(index);
        let fault = list.map_or(Some("is missing"), |list| {
            fault(list, question, logits, picked)
        });
        if let Some(fault) = fault {
            return Ok(Some(format!("the list for {} {fault}", situation.name)));
        }
    }
    let is_same = *chooser.logits(ticket, 1)?.await? == *situations[1].logits;
    Ok((!is_same).then(|| "the logits are not the step's".to_owned()))
}

/// `picked` is the sampler's token, unless it refused the logits.
fn fault(
    list: &Shortlist,
    &Question { mask, ask, .. }: &Question<'_>,
    logits: &[f32],
    picked: Option<u32>,
) -> Option<&'static str> {
    let least = Shortlist::of(logits, mask, &ask);
    if picked.is_none() || least.tokens.len() == logits.len() {
        return (!list.tokens.is_empty()).then_some("should be empty");
    }
    // A device may list more than was asked for.
    let count = match list.floor {
        f32::NEG_INFINITY => usize::MAX,
        _ => list.tokens.len().max(ask.count),
    };
    let exact = Shortlist::of(logits, mask, &Ask { count, ..ask });
    let is_bounded = list.rest[0] <= exact.rest[0] && exact.rest[0] <= list.rest[1];
    if (&list.tokens, list.floor) != (&exact.tokens, exact.floor) {
        Some("is not that of the best tokens")
    } else if ask.coldness > 0.0 && !is_bounded {
        Some("has the wrong bounds on the rest")
    } else if list.forbidden != exact.forbidden {
        Some("has the wrong forbidden logit")
    } else {
        (Some(list.guess) != picked).then_some("has a guess that is not the sampler's")
    }
}

/// Each token's best successor is seven on, so a chain of guesses can be foretold.
async fn check_following(backend: &mut dyn Backend) -> Result<Finding> {
    let row = |token: usize| {
        let logit = move |id: usize| -(((id + 2 * CHAIN - token - 7) % CHAIN) as f32);
        (0..CHAIN).map(logit)
    };
    let table = (0..CHAIN).flat_map(row).flat_map(f32::to_le_bytes);
    backend.write_weight(WeightId(0), 0, &Vec::from_iter(table))?;
    let ask = Sampler::new(Settings::default(), CHAIN)?.ask(0);
    let (Some(chooser), Some(ask)) = (backend.chooser(), ask) else {
        return Ok(Some("the chooser has gone".to_owned()));
    };
    let (output, mask, mut flights) = (0, None, Vec::new());
    for position in 0..chooser.depth() as u32 {
        let row = Row::new(5, position, 0);
        let ticket = match position {
            0 => chooser.start(Step::new(&[row], &[0]))?,
            _ => chooser.follow(row)?,
        };
        let lists = chooser.shortlists(ticket, &[Question { output, mask, ask }])?;
        flights.push((ticket, lists));
    }
    for (index, (ticket, lists)) in flights.into_iter().enumerate() {
        // Each can still be asked about, although later ones have run.
        let again = chooser.shortlists(ticket, &[Question { output, mask, ask }])?;
        let (token, lists) = (5 + 7 * index, lists.await?);
        let logits = chooser.logits(ticket, 0)?.await?;
        let guesses = lists.iter().map(|list| list.guess as usize);
        if !guesses.eq([token + 7]) || again.await? != lists || !row(token).eq(logits) {
            return Ok(Some(format!("step {index} of those in flight is wrong")));
        }
    }
    Ok(None)
}
