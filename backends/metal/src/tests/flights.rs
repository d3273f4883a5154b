//! Steps on the stand-in device, which panics if the host touches memory that one in flight uses.

use std::sync::Arc;

use pollster::block_on;
use tokenrail_conformance::{check_replay, run_named};
use tokenrail_plan::{Ask, Backend, Chooser, Pending, Question, Row, Shortlist, Step, WeightId};
use tokenrail_quant::Format;
use tokenrail_test_support::RandomModel;
use tokenrail_test_support::plans::{builder, ending_in, weight};

use super::stand_in::StandIn;
use crate::queue::MAX_IN_FLIGHT;

const TOKENS: usize = 256;

#[test]
fn replayed_steps_shortlists_and_moved_caches_conform() {
    let Some(gpu) = StandIn::open() else { return };
    let metal = gpu.metal();
    let mut verdicts = vec![block_on(check_replay("", async |plan, _| {
        metal.backend(plan)
    }))];
    let wanted = |name: &str| ["shortlists of 2500 tokens", "rooms and pieces"].contains(&name);
    let create = async |plan| metal.backend(plan);
    verdicts.extend(block_on(run_named(wanted, create, |_| {})));
    let failures: Vec<_> = verdicts.into_iter().map(|it| it.failure).collect();
    assert_eq!(failures, [None, None, None]);
}

/// A model whose best token is always three on from the last.
fn counting_in_threes(gpu: &StandIn) -> Box<dyn Backend> {
    let mut plan = builder(1, 64);
    let table = weight(&mut plan, Format::F32, TOKENS, TOKENS);
    let logits = plan.embed(table);
    let model = RandomModel::new(ending_in(plan, logits));
    let mut backend = gpu.metal().backend(Arc::clone(&model.plan)).unwrap();
    let mut table = model.values[0].clone();
    (0..TOKENS).for_each(|token| table[token * TOKENS + (token + 3) % TOKENS] = 9.0);
    let bytes = bytemuck::cast_slice(&table);
    backend.write_weight(WeightId(0), 0, bytes).unwrap();
    backend
}

/// Starts a step from a token, or else from the last guess, and asks for its best tokens.
fn step(chooser: &mut dyn Chooser, token: Option<u32>) -> Pending<Vec<Shortlist>> {
    let ticket = match token {
        Some(token) => chooser.start(Step::new(&[Row::new(token, 0, 0)], &[0])),
        None => chooser.follow(Row::new(0, 0, 0)),
    };
    let ask = Ask {
        count: 8,
        coldness: 0.0,
        top_k: 0,
        top_p: 1.0,
        min_p: 0.0,
        point: 0.0,
    };
    let (output, mask) = (0, None);
    let lists = chooser.shortlists(ticket.unwrap(), &[Question { output, mask, ask }]);
    lists.unwrap()
}

fn guess(lists: Pending<Vec<Shortlist>>) -> Result<u32, String> {
    let lists = block_on(lists).map_err(|error| error.to_string())?;
    Ok(lists[0].guess)
}

#[test]
fn four_steps_are_in_flight_and_a_wait_is_for_the_oldest_alone() {
    let Some(gpu) = StandIn::open() else { return };
    let (mut backend, log) = (counting_in_threes(&gpu), &gpu.log);
    let chooser = backend.chooser().unwrap();
    assert_eq!(chooser.depth(), 4);
    let mut flights = Vec::from([Some(0), None, None, None].map(|token| step(chooser, token)));
    // A step and its shortlist are a command buffer each.
    assert_eq!((log.started.get(), log.waited.get()), (8, 0));
    let buffers = log.buffers.get();
    for count in 1..=20 {
        assert_eq!(guess(flights.remove(0)), Ok(3 * count));
        assert_eq!(log.started.get() - log.waited.get(), 6);
        flights.push(step(chooser, None));
    }
    assert_eq!(log.buffers.get(), buffers);
    assert_eq!(log.bytes_read.get(), 24 * 252);
}

#[test]
fn answers_outlast_later_steps_and_nothing_piles_up_for_want_of_a_wait() {
    let Some(gpu) = StandIn::open() else { return };
    let (mut backend, log) = (counting_in_threes(&gpu), &gpu.log);
    let chooser = backend.chooser().unwrap();
    let buffers = log.buffers.get();
    let flights = Vec::from_iter((0..30).map(|token| (token, step(chooser, Some(token)))));
    assert_eq!(log.started.get() - log.waited.get(), MAX_IN_FLIGHT);
    assert_eq!(log.buffers.get() - buffers, MAX_IN_FLIGHT);
    drop(backend);
    for (token, lists) in flights.into_iter().rev() {
        assert_eq!(guess(lists), Ok(token + 3));
    }
}

#[test]
fn a_failure_spoils_its_own_step_and_those_after_it_and_then_work_goes_on() {
    let Some(gpu) = StandIn::open() else { return };
    let mut backend = counting_in_threes(&gpu);
    let chooser = backend.chooser().unwrap();
    // The second step's forward pass.
    gpu.log.failing.set(Some(2));
    let flights = [Some(0), None, None].map(|token| step(chooser, token));
    let [first, second, third] = flights.map(guess);
    assert_eq!(first, Ok(3));
    assert!(second.unwrap_err().contains("it was told to fail"));
    assert!(third.unwrap_err().contains("did not run a step"));
    let flights = [Some(10), None].map(|token| step(chooser, token));
    assert_eq!(flights.map(guess), [Ok(13), Ok(16)]);
}
