// SPDX-License-Identifier: GPL-2.0

//! Whole connections, over a wire that loses, repeats and reorders.

mod common;

use common::{ms, network::*, Random};
use proto::{
    connection::State,
    effects::{Event, Input},
    message::Kind,
    retry::Awaited,
    time::Span,
};

fn once(host: &Host, kind: Kind) -> Span {
    let times = host.when_told(Told::Message(kind));
    assert_eq!(times.len(), 1, "{kind:?} in {:?}", host.told);
    times[0]
}

#[test]
fn a_clean_wire_carries_five_messages() {
    let [client, server] = Network::run(Plan::default(), losing(Kind::Req, 0));
    let kinds = |host: &Host| host.sent.iter().map(|(_, kind)| *kind).collect::<Vec<_>>();
    assert_eq!(kinds(&client), [Kind::Req, Kind::Rtu, Kind::Dreq]);
    assert_eq!(kinds(&server), [Kind::Rep, Kind::Drep]);
    assert_eq!(
        client.when_told(Told::Other(Event::TimewaitExit)),
        [once(&client, Kind::Drep) + ms(512)]
    );
}

#[test]
fn one_lost_message_costs_little() {
    for (lost, limit) in [(Kind::Req, 1500), (Kind::Rep, 500), (Kind::Rtu, 500)] {
        let [_, server] = Network::run(Plan::default(), losing(lost, 1));
        assert!(once(&server, Kind::Rtu) < ms(limit), "{lost:?}");
    }
    for lost in [Kind::Dreq, Kind::Drep] {
        let [client, _] = Network::run(Plan::default(), losing(lost, 1));
        assert!(
            once(&client, Kind::Drep) - client.when_sent(Kind::Dreq)[0] < ms(500),
            "{lost:?}"
        );
    }
}

#[test]
fn a_lost_rej_is_repeated_and_the_request_is_not() {
    let [client, server] = Network::run(
        Plan {
            accept: false,
            ..Plan::default()
        },
        losing(Kind::Rej, 1),
    );
    once(&server, Kind::Req);
    assert!(once(&client, Kind::Rej) < ms(1500));
}

#[test]
fn a_silent_peer_gets_the_advertised_sends_and_time() {
    let [client, _] = Network::run(Plan::default(), losing(Kind::Req, u32::MAX));
    assert_eq!(client.when_sent(Kind::Req).len(), 16);
    assert_eq!(
        client.when_told(Told::Other(Event::Unanswered(Awaited::Req))),
        [ms(16 * 4608)]
    );
}

#[test]
fn a_slow_accept_connects_and_one_more_loss_costs_little() {
    let [_, server] = Network::run(
        Plan {
            think: ms(100_000),
            ..Plan::default()
        },
        losing(Kind::Rtu, 1),
    );
    assert!(once(&server, Kind::Rtu) < ms(100_500));
}

#[test]
fn mras_cannot_postpone_the_end_for_ever() {
    let [client, _] = Network::run(
        Plan {
            think: ms(3_000_000),
            ..Plan::default()
        },
        losing(Kind::Req, 0),
    );
    let gave_up = client.when_told(Told::Other(Event::Unanswered(Awaited::Req)));
    assert_eq!(gave_up, [ms(16 * (65_536 + 512))]);
    once(&client, Kind::Mra);
}

#[test]
fn a_destroyed_id_repeats_its_dreq() {
    let plan = Plan {
        close: [Some((Input::Destroy, ms(0))), None],
        ..Plan::default()
    };
    let [client, server] = Network::run(plan, losing(Kind::Dreq, 3));
    assert!(once(&server, Kind::Dreq) < ms(3000));
    assert!(client.connection.is_none());
}

#[test]
fn a_server_learns_of_a_client_whose_rej_was_lost() {
    let plan = Plan {
        think: ms(500),
        give_up: Some(ms(100)),
        ..Plan::default()
    };
    let [_, server] = Network::run(plan, losing(Kind::Rej, 1));
    assert!(once(&server, Kind::Rej) < ms(600));
}

#[test]
fn crossed_dreqs_end_both_sides_though_one_is_lost() {
    let plan = Plan {
        close: [
            Some((Input::Disconnect, ms(101))),
            Some((Input::Disconnect, ms(100))),
        ],
        ..Plan::default()
    };
    for lost in 0..2 {
        for host in Network::run(plan, losing(Kind::Dreq, lost)) {
            assert!(host.when_told(Told::Other(Event::TimewaitExit))[0] < ms(1000));
        }
    }
}

#[test]
fn both_ends_always_finish() {
    let mut connected = 0;
    for seed in 0..20_000 {
        let mut random = Random(seed);
        let mut close = || {
            Some((
                [Input::Disconnect, Input::Destroy][random.below(2) as usize],
                ms(random.below(600)),
            ))
        };
        let (mut close, loss) = ([close(), close()], random.below(30));
        // Only a side that closes can be sure to finish if its peer's every RTU or REJ is lost.
        close[SERVER_SIDE] = close[SERVER_SIDE].filter(|_| random.percent(50));
        let think = ms([0, 5, 2000, 80_000][random.below(4) as usize]);
        let give_up = random.percent(20).then(|| ms(random.below(3000)));
        let plan = Plan {
            think,
            accept: random.percent(80),
            close,
            give_up,
        };

        let hosts = Network::run(plan, lossy(random, loss));
        for host in &hosts {
            let context = format!("seed {seed}, {plan:?}: {:?}", host.told);
            assert_eq!(host.state(), State::Idle, "{context}");
            assert!(
                host.told
                    .iter()
                    .all(|(_, told)| host.when_told(*told).len() == 1),
                "{context}"
            );
            let exit = host
                .told
                .iter()
                .position(|(_, told)| *told == Told::Other(Event::TimewaitExit));
            assert!(
                exit.is_none_or(|exit| exit + 1 == host.told.len()),
                "{context}"
            );
        }
        connected += hosts[SERVER_SIDE].when_told(Told::Message(Kind::Rtu)).len();
    }
    assert!(connected > 10_000, "only {connected} runs connected");
}
