//! The sampler against transformers, against a plain sorted model, and at the extremes.
#![cfg(test)]

use serde::Deserialize;
use tokenrail_error::Code;
use tokenrail_sampler::{Sampler, Settings};

fn with(change: impl FnOnce(&mut Settings)) -> Settings {
    let mut settings = Settings::default();
    change(&mut settings);
    settings
}

fn mask_of(size: usize, allows: impl Fn(usize) -> bool) -> Vec<u32> {
    let mut mask = vec![0; size.div_ceil(32)];
    for id in (0..size).filter(|&id| allows(id)) {
        mask[id / 32] |= 1 << (id % 32);
    }
    mask
}

fn pick(settings: Settings, logits: &[f32], mask: Option<&[u32]>) -> u32 {
    let mut sampler = Sampler::new(settings, logits.len()).unwrap();
    sampler.sample(logits, mask).unwrap()
}

/// A case from `record.py`.
#[derive(Debug, Deserialize)]
struct Recorded {
    temperature: f32,
    top_k: Option<u32>,
    top_p: Option<f32>,
    min_p: Option<f32>,
    repeat_penalty: Option<f32>,
    logit_bias: Option<Vec<(u32, f32)>>,
    logits: Vec<f32>,
    forbidden: Vec<usize>,
    generated: Vec<u32>,
    probabilities: Vec<f64>,
}

#[test]
fn draws_follow_the_probabilities_of_transformers() {
    const DRAWS: f64 = 50_000.0;
    let cases: Vec<Recorded> = serde_json::from_str(include_str!("recorded.json")).unwrap();
    assert_eq!(cases.len(), 20);
    for case in cases {
        let size = case.logits.len();
        let settings = Settings {
            temperature: case.temperature,
            top_k: case.top_k.unwrap_or(0),
            top_p: case.top_p.unwrap_or(1.0),
            min_p: case.min_p.unwrap_or(0.0),
            repeat_penalty: case.repeat_penalty.unwrap_or(1.0),
            logit_bias: case.logit_bias.clone().unwrap_or_default(),
            ..Settings::default()
        };
        let mut sampler = Sampler::new(settings, size).unwrap();
        case.generated.iter().for_each(|&id| sampler.accept(id));
        let mask = mask_of(size, |id| !case.forbidden.contains(&id));
        let mut counts = vec![0.0; size];
        for _ in 0..DRAWS as u32 {
            counts[sampler.sample(&case.logits, Some(&mask)).unwrap() as usize] += 1.0;
        }
        for (id, (count, p)) in counts.iter().zip(&case.probabilities).enumerate() {
            let tolerance = 5.0 * (DRAWS * p * (1.0 - p)).sqrt() + f64::from(*p > 0.0);
            let error = (count - DRAWS * p).abs();
            assert!(error <= tolerance, "token {id}, {count} times: {case:?}");
        }
    }
}

#[test]
fn a_seed_fixes_the_tokens() {
    // With equal logits the token is the top digits of SplitMix64's published outputs for this
    // seed: 6457827717110365317 / 2^64 = 0.35008, and so on.
    let settings = with(|s| (s.temperature, s.seed) = (0.7, 1_234_567));
    let mut sampler = Sampler::new(settings, 1000).unwrap();
    let tokens = [(); 5].map(|()| sampler.sample(&[3.0; 1000], None).unwrap());
    assert_eq!(tokens, [350, 173, 532, 249, 889]);
}

#[test]
fn greedy_and_top_k_agree_with_a_stable_sort() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let size = random.usize(1..200);
        let values = [-2.0, -1e-40, -0.0, 0.0, 1e-40, 0.5, 1.0];
        let top = random.usize(1..=values.len());
        let logits: Vec<f32> = (0..size).map(|_| values[random.usize(..top)]).collect();
        let mut allowed: Vec<usize> = (0..size).filter(|_| random.bool()).collect();
        allowed.extend(allowed.is_empty().then_some(size - 1));
        let mask = mask_of(size, |id| allowed.contains(&id));
        allowed.sort_by(|&a, &b| logits[b].partial_cmp(&logits[a]).unwrap());
        let greedy = pick(Settings::default(), &logits, Some(&mask));
        assert_eq!(greedy as usize, allowed[0]);

        let settings = with(|s| (s.temperature, s.top_k) = (50.0, 3));
        let mut sampler = Sampler::new(settings, size).unwrap();
        let draw = |_| sampler.sample(&logits, Some(&mask)).unwrap() as usize;
        let drawn: std::collections::BTreeSet<_> = (0..100).map(draw).collect();
        assert_eq!(drawn, allowed.into_iter().take(3).collect());
    }
}

#[test]
fn top_p_stops_as_soon_as_it_has_enough() {
    let settings = with(|s| (s.temperature, s.top_p) = (1.0, 0.5));
    let mut sampler = Sampler::new(settings, 8).unwrap();
    let drawn = (0..200).map(|_| sampler.sample(&[0.0; 8], None).unwrap());
    assert_eq!(drawn.max(), Some(3));
}

#[test]
fn presence_counts_once_and_frequency_every_time() {
    let run = |settings| {
        let mut sampler = Sampler::new(settings, 2).unwrap();
        sampler.accept(u32::MAX);
        [(); 5].map(|()| {
            let token = sampler.sample(&[2.5, 0.0], None).unwrap();
            sampler.accept(token);
            token
        })
    };
    assert_eq!(run(with(|s| s.presence_penalty = 1.0)), [0; 5]);
    assert_eq!(run(with(|s| s.presence_penalty = 3.0)), [0, 1, 0, 0, 0]);
    assert_eq!(run(with(|s| s.frequency_penalty = 1.0)), [0, 0, 0, 1, 0]);
}

#[test]
fn a_non_finite_logit_is_an_error_even_when_masked_or_biased() {
    let warm = with(|s| (s.temperature, s.logit_bias) = (1.0, vec![(69, -5.0)]));
    for settings in [Settings::default(), warm] {
        for bad in [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            for id in [0, 31, 32, 69] {
                let mut logits = [0.0; 70];
                logits[id] = bad;
                let mut sampler = Sampler::new(settings.clone(), 70).unwrap();
                let error = sampler.sample(&logits, Some(&[2])).unwrap_err();
                assert_eq!(error.code(), Code::NonFiniteLogits);
                assert!(error.to_string().contains(&format!("token {id} is")));
            }
        }
    }
}

#[test]
fn extreme_settings_still_pick_an_allowed_token() {
    let mut random = fastrand::Rng::with_seed(2);
    let sizes = [1e-45, 1e-20, 1.0, 1e20, f32::MAX];
    for seed in 0..3000 {
        let mut signed = || sizes[random.usize(..5)] * if random.bool() { 1.0 } else { -1.0 };
        let settings = Settings {
            temperature: signed().abs(),
            top_k: seed as u32 % 3,
            top_p: signed().clamp(0.0, 1.0),
            min_p: signed().clamp(0.0, 1.0),
            seed,
            repeat_penalty: signed().abs(),
            presence_penalty: signed(),
            frequency_penalty: signed(),
            logit_bias: (0..4).map(|id| (id, signed())).collect(),
        };
        let mut sampler = Sampler::new(settings, 5).unwrap();
        for _ in 0..4 {
            let token = sampler.sample(&[(); 5].map(|()| signed()), Some(&[0b11010]));
            let token = token.unwrap();
            assert!([1, 3, 4].contains(&token));
            sampler.accept(token);
        }
    }
    let cold = with(|s| s.temperature = 1e-45);
    assert_eq!(pick(cold, &[f32::MIN, f32::MAX, 3e38], None), 1);
}

#[test]
fn a_mask_never_reaches_outside_the_logits() {
    let mut sampler = Sampler::new(Settings::default(), 33).unwrap();
    let mut logits = [0.0; 33];
    logits[32] = 1.0;
    assert_eq!(sampler.sample(&logits, Some(&[u32::MAX])), Ok(0));
    assert_eq!(sampler.sample(&logits, Some(&[u32::MAX; 3])), Ok(32));
    assert!(sampler.sample(&logits, Some(&[0, 2, 1])).is_err());
    assert!(sampler.sample(&logits[..32], None).is_err());
}

#[test]
fn a_setting_out_of_range_is_named() {
    for (settings, name) in [
        (with(|s| s.temperature = -0.1), "temperature"),
        (with(|s| s.temperature = f32::INFINITY), "temperature"),
        (with(|s| s.top_p = 1.5), "top-p"),
        (with(|s| s.min_p = f32::NAN), "min-p"),
        (with(|s| s.repeat_penalty = 0.0), "repeat penalty"),
        (with(|s| s.presence_penalty = f32::NAN), "presence penalty"),
        (with(|s| s.frequency_penalty = f32::NAN), "frequency"),
        (with(|s| s.logit_bias = vec![(10, 1.0)]), "token 10"),
        (with(|s| s.logit_bias = vec![(1, f32::NAN)]), "token 1"),
        (with(|s| s.logit_bias = vec![(2, 1.0); 2]), "twice"),
    ] {
        let error = Sampler::new(settings, 10).unwrap_err();
        assert_eq!(error.code(), Code::InvalidRequest);
        assert!(error.to_string().contains(name), "{error}");
    }
    assert!(Sampler::new(Settings::default(), 0).is_err());
}
