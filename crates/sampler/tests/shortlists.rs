//! A shortlist gives the token that the whole row would, or none.
#![cfg(test)]

use fastrand::Rng;
use tokenrail_sampler::{Sampler, Settings, Shortlist};

const SIZE: usize = 1500;

/// From flat to sharply peaked, and often with ties.
fn logits(rng: &mut Rng) -> Vec<f32> {
    let (spread, steps) = (
        rng.choice([0.3, 2.0, 5.0]).unwrap(),
        rng.choice([2.0, 1e6]).unwrap(),
    );
    let logit = |_| (-spread * (rng.f32() + 1e-6).ln() * steps).round() / steps - 9.0;
    (0..SIZE).map(logit).collect()
}

fn mask(rng: &mut Rng) -> Vec<u32> {
    let thinning = rng.choice([0, 1, 6]).unwrap();
    let word = |_| (0..thinning).fold(u32::MAX, |word, _| word & rng.u32(..)) | 1;
    (0..SIZE.div_ceil(32)).map(word).collect()
}

fn settings(rng: &mut Rng) -> Settings {
    Settings {
        temperature: rng.choice([0.0, 0.05, 0.7, 1.0, 3.0]).unwrap(),
        top_k: rng.choice([0, 0, 1, 40, 700]).unwrap(),
        top_p: rng.choice([1.0, 1.0, 0.0, 0.5, 0.95]).unwrap(),
        min_p: rng.choice([0.0, 0.0, 1e-4, 0.1]).unwrap(),
        seed: rng.u64(..),
        repeat_penalty: rng.choice([1.0, 1.0, 1.3]).unwrap(),
        presence_penalty: rng.choice([0.0, 0.0, 8.0]).unwrap(),
        logit_bias: Vec::from_iter((rng.u8(..4) == 0).then(|| (rng.u32(..SIZE as u32), -50.0))),
        ..Settings::default()
    }
}

#[test]
fn a_list_gives_the_token_of_the_whole_row_or_changes_nothing() {
    let mut rng = Rng::with_seed(1);
    let (mut settled, mut open) = (0, 0);
    for _ in 0..400 {
        let settings = settings(&mut rng);
        let mut whole = Sampler::new(settings.clone(), SIZE).unwrap();
        let (mut listed, logits) = (whole.clone(), logits(&mut rng));
        // The same row again and again, so that penalties wear the list down.
        for _ in 0..40 {
            let (mask, is_late) = (mask(&mut rng), rng.u8(..4) == 0);
            let own = Some(&mask[..]).filter(|_| !is_late);
            let mut list = Shortlist::of(&logits, own, &listed.ask(0).unwrap());
            if is_late {
                list.narrow(&mask);
            }
            let first = whole.first_choice(&logits).unwrap() as usize;
            let is_forbidden = mask[first / 32] >> (first % 32) & 1 == 0;
            assert_ne!(listed.prefers_forbidden(&list), Some(!is_forbidden));

            let picked = listed.sample_listed(&list);
            *if picked.is_some() {
                &mut settled
            } else {
                &mut open
            } += 1;
            let token = picked.unwrap_or_else(|| listed.sample(&logits, Some(&mask)).unwrap());
            assert_eq!(
                Ok(token),
                whole.sample(&logits, Some(&mask)),
                "{settings:?}"
            );
            whole.accept(token);
            listed.accept(token);
        }
    }
    assert!(settled > 10_000 && open > 1000, "{settled} and {open}");
}

#[test]
fn the_usual_settings_seldom_need_more_than_the_list() {
    let mut rng = Rng::with_seed(2);
    // Temperature, top-k, top-p, min-p, and the most of 300 draws that may be left open.
    let usual = [
        (0.0, 0, 1.0, 0.0, 0),
        (1.0, 40, 0.95, 0.0, 0),
        (0.8, 0, 1.0, 0.05, 0),
        (0.7, 0, 0.9, 0.0, 3),
        (0.7, 0, 1.0, 0.0, 15),
    ];
    for (temperature, top_k, top_p, min_p, most) in usual {
        let settings = Settings {
            temperature,
            top_k,
            top_p,
            min_p,
            ..Settings::default()
        };
        let mut sampler = Sampler::new(settings.clone(), SIZE).unwrap();
        let mut is_open = |_: &u32| {
            let logits = Vec::from_iter((0..SIZE).map(|_| -2.0 * (rng.f32() + 1e-6).ln()));
            let list = Shortlist::of(&logits, None, &sampler.ask(0).unwrap());
            sampler.sample_listed(&list).is_none()
        };
        let open = (0..300).filter(&mut is_open).count();
        assert!(open <= most, "{open} with {settings:?}");
    }
}

#[test]
fn no_list_is_asked_for_where_any_token_could_be_raised() {
    let changes: [fn(&mut Settings); 4] = [
        |s| s.logit_bias = vec![(3, 0.1)],
        |s| s.repeat_penalty = 0.9,
        |s| s.presence_penalty = -1.0,
        |s| s.frequency_penalty = -1.0,
    ];
    for change in changes {
        let mut settings = Settings::default();
        change(&mut settings);
        assert_eq!(Sampler::new(settings, SIZE).unwrap().ask(0), None);
    }
}
