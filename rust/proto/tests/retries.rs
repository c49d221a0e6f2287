// SPDX-License-Identifier: GPL-2.0

//! When messages are repeated, and how many may be in flight.

mod common;

use common::{at, ms};
use proto::{
    connection::{State, Terms},
    effects::{Demand, Input},
    message::Subject,
    peer::{self, ResponseTimes, Sample},
    retry::{Awaited, Budget, Retry, Verdict},
    time::{Span, Timeout},
};

const BUDGET: Budget = Budget {
    interval: Span::from_millis(4096),
    retries: 15,
};

/// The times of the retries of a message sent at 1000 ms, and of giving up, from that send.
/// `answers` are to other messages, as the times at which they were sent and answered.
fn schedule(message: Awaited, budget: Budget, answers: Option<&[(u32, u32)]>) -> Vec<u32> {
    let (mut retry, mut times, mut learnt, mut schedule) = (
        Retry::sent(message, budget, at(1000)),
        ResponseTimes::default(),
        0,
        vec![],
    );
    loop {
        let now = retry.deadline().unwrap();
        for &(sent, answered) in answers.unwrap_or_default()[learnt..]
            .iter()
            .take_while(|it| at(it.1) <= now)
        {
            times.learn(Sample {
                message,
                sent: at(sent),
                answered: at(answered),
            });
            learnt += 1;
        }
        let verdict = retry.poll(budget, answers.map(|_| times.pace(message)), now);
        schedule.extend((verdict != Verdict::Wait).then(|| (now - at(1000)).millis()));
        if verdict == Verdict::GiveUp {
            return schedule;
        }
    }
}

#[test]
fn the_sends_and_the_time_are_as_advertised() {
    for message in [Awaited::Req, Awaited::Rep, Awaited::Dreq, Awaited::SidrReq] {
        for (interval, retries) in [(1, 0), (1, 15), (64, 3), (4096, 1), (4096, 2), (4096, 15)] {
            let schedule = schedule(
                message,
                Budget {
                    interval: ms(interval),
                    retries,
                },
                Some(&[]),
            );
            let sends = u32::from(retries) + 1;
            assert_eq!(
                (schedule.len() as u32, schedule.last()),
                (sends, Some(&(interval * sends))),
                "{message:?}"
            );
        }
    }
}

#[test]
fn without_early_retries_every_interval_is_the_same() {
    let even: Vec<u32> = (1..=16).map(|sends| sends * 4096).collect();
    assert_eq!(schedule(Awaited::Rep, BUDGET, None), even);
    assert_eq!(
        schedule(Awaited::SidrReq, BUDGET, Some(&[(1001, 1002)])),
        even
    );
}

#[test]
fn a_req_goes_early_once() {
    let alone = schedule(Awaited::Req, BUDGET, Some(&[]));
    let overtaken = schedule(Awaited::Req, BUDGET, Some(&[(1001, 1002)]));
    assert_eq!(alone[0], 1200);
    assert!((150..170).contains(&overtaken[0]));
    assert!(alone[1] - alone[0] >= 4096 && overtaken[1] - overtaken[0] >= 4096);
}

#[test]
fn a_peer_that_works_through_older_requests_is_left_alone() {
    let answers: Vec<_> = (1..30).map(|n| (999, 1000 + 100 * n)).collect();
    for message in [Awaited::Req, Awaited::Rep] {
        assert!(
            schedule(message, BUDGET, Some(&answers))[0] > 3000,
            "{message:?}"
        );
    }
}

#[test]
fn a_rep_backs_off_from_the_measured_time() {
    let fast = schedule(Awaited::Rep, BUDGET, Some(&[(0, 1)]));
    assert!(
        (150..170).contains(&fast[0]) && (300..340).contains(&(fast[1] - fast[0])),
        "{fast:?}"
    );
    assert!((2000..2250).contains(&schedule(Awaited::Rep, BUDGET, Some(&[(0, 500)]))[0]));
}

#[test]
fn a_slot_is_held_until_the_first_timeout_and_never_by_a_rep() {
    let mut retry = Retry::sent(Awaited::Req, BUDGET, at(0));
    assert_eq!(
        Demand::of(Some(&Retry::unsent(Awaited::Req))),
        Demand::Waiting
    );
    assert_eq!(Demand::of(Some(&retry)), Demand::Holding);
    assert_eq!(retry.poll(BUDGET, None, at(4096)), Verdict::Send);
    assert_eq!(Demand::of(Some(&retry)), Demand::None);
    assert_eq!(
        Demand::of(Some(&Retry::sent(Awaited::Rep, BUDGET, at(0)))),
        Demand::None
    );
}

#[test]
fn busy_peers_share_the_window_and_each_keeps_some() {
    assert_eq!(
        [0, 1, 2, 4, 100, u32::MAX].map(peer::window),
        [128, 128, 128, 64, 4, 4]
    );
}

#[test]
fn a_long_interval_does_not_hold_a_slot_for_long() {
    let budget = Budget {
        interval: ms(65_536),
        retries: 0,
    };
    let mut retry = Retry::sent(Awaited::Dreq, budget, at(0));
    assert_eq!(retry.deadline(), Some(at(5000)));
    assert_eq!(retry.poll(budget, None, at(5000)), Verdict::Wait);
    assert_eq!(
        (Demand::of(Some(&retry)), retry.deadline()),
        (Demand::None, Some(at(65_536)))
    );
}

#[test]
fn an_mra_buys_neither_hours_nor_a_flood() {
    let terms = Terms {
        budget: Budget {
            interval: ms(1),
            retries: 15,
        },
        timewait: Timeout::new(31).span(),
        is_shared: false,
    };
    let mra = Input::Mra(Subject::REP, Timeout::new(31));
    let sent = State::RepSent(Retry::sent(Awaited::Rep, terms.budget, at(0)));
    let (mut state, mut now, mut sends) = (sent.step(mra, terms, at(0)).unwrap().0, at(0), 0);
    while let Some(deadline) = state.deadline() {
        now = deadline;
        let (next, effects) = state.step(Input::Timer(None), terms, now).unwrap();
        (state, sends) = (next, sends + u32::from(effects.send.is_some()));
    }
    assert_eq!((now, sends), (at(2 * 65_536), 255));
}

#[test]
fn a_late_timer_does_not_send_the_rest_at_once() {
    let budget = Budget {
        interval: ms(1),
        retries: 15,
    };
    let mut retry = Retry::sent(Awaited::Dreq, budget, at(0));
    assert_eq!(retry.poll(budget, None, at(14)), Verdict::Send);
    assert_eq!(retry.deadline(), Some(at(15)));
}
