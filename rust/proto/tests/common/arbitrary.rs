// SPDX-License-Identifier: GPL-2.0

//! What must hold for any bytes at all. The fuzz targets and the property tests both call these.

use super::{at, client, server, CLIENT, LIFETIMES, SERVER, TID};
use proto::{
    cma::IpHeader,
    connection::Connection,
    effects::{Answer, Demand, Input},
    exchange::Exchange,
    message::{
        Body, Dreq, Ids, Kind, Lap, Mad, Message, Mra, Payload, Rej, Rep, SidrRep, SidrReq,
        Subject, MAD_SIZE,
    },
    path::Arrival,
    peer::ResponseTimes,
    retry::Budget,
    sidr::Sidr,
    stateless,
    time::{Span, Timeout},
    Guid, RejectReason,
};

fn as_mad(bytes: &[u8]) -> Mad {
    let mut mad = [0; MAD_SIZE];
    mad.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
    mad
}

/// A CM header of any type, over any body.
fn with_header(bytes: &[u8]) -> Mad {
    let mut mad = as_mad(bytes);
    mad[..4].copy_from_slice(&[1, 7, 2, 3]);
    (mad[16], mad[17]) = (0, 0x10 + mad[17] % 12);
    mad
}

/// Whatever parses survives a round trip, and so does every reply to it.
pub fn parse(bytes: &[u8]) {
    if let Ok((header, rest)) = IpHeader::parse(bytes) {
        let mut buffer = vec![0; bytes.len()];
        let again = IpHeader::parse(header.prepend(rest, &mut buffer).unwrap());
        assert_eq!(again, Ok((header, rest)));
    }
    for mad in [as_mad(bytes), with_header(bytes)] {
        let Ok(message) = Message::parse(&mad) else {
            continue;
        };
        let payload = Payload::of(message.body.kind(), &mad);
        let again = message.emit(payload);
        assert_eq!(Message::parse(&again), Ok(message));
        assert_eq!(Payload::of(message.body.kind(), &again), payload);

        let answers = [Answer::Rej(RejectReason(28)), Answer::SidrRep(2)];
        let replies = answers.map(|answer| stateless::reply(&message, answer, None));
        for reply in replies
            .into_iter()
            .chain([stateless::to_stranger(&message)])
            .flatten()
        {
            let reply = Message::parse(&reply).unwrap();
            assert_eq!(reply.tid, message.tid);
            assert_eq!(
                stateless::to_stranger(&reply),
                None,
                "two strangers would talk for ever"
            );
        }
        let ib = Arrival::Ib {
            slid: 3,
            sl: 1,
            path_bits: 0,
            opa: true,
        };
        for arrival in [
            ib,
            Arrival::Roce {
                v2: true,
                dmac: [2; 6],
            },
        ] {
            match message.body {
                Body::Req(req) => {
                    assert_eq!(req.primary_path(arrival, 64).dgid, req.primary.local_gid);
                    assert!(req
                        .alternate_path(arrival)
                        .is_none_or(|path| path.mtu == req.mtu));
                    assert!(req.sender_span() <= Span::from_millis(36 * 60_000));
                }
                Body::Lap(lap) => assert_eq!(lap.path(arrival, 1, 1).dgid, lap.local_gid),
                _ => {}
            }
        }
    }
}

/// Any series of calls, messages and waits gives at most seven events, and a destroyed id then
/// finishes by itself.
pub fn drive(bytes: &[u8]) {
    let Some((&[start, interval, retries], script)) = bytes.split_first_chunk() else {
        return;
    };
    let budget = Budget {
        interval: Span::from_millis(u32::from(interval).pow(4)),
        retries,
    };
    let mut req = super::req();
    (req.local_response_timeout, req.max_retries) = (Timeout::new(interval), retries % 16);
    let (mut exchange, peer) = match start % 5 {
        0 => (Exchange::Connection(client()), SERVER),
        1 => (Exchange::Connection(server()), CLIENT),
        2 => (
            Exchange::Connection(Connection::requested(
                &req,
                req.receiver_transport().unwrap(),
                LIFETIMES,
                TID,
                SERVER,
            )),
            CLIENT,
        ),
        3 => (
            Exchange::Sidr(Sidr::ask(SidrReq::default(), TID, budget)),
            SERVER,
        ),
        _ => (Exchange::Sidr(Sidr::asked(SidrReq::default(), TID)), CLIENT),
    };
    // The request itself is an event of the passive end.
    let (mut now, mut times, mut events) = (
        at(0),
        ResponseTimes::default(),
        u32::from(!exchange.is_active()),
    );
    let timer = |exchange: &Exchange, times: &ResponseTimes| {
        Input::Timer(exchange.retry().map(|it| times.pace(it.message())))
    };

    for step in script.chunks_exact(2) {
        let (local_id, remote_id, detail) = (peer, Default::default(), step[1]);
        let (subject, reason) = (Subject(detail % 3), RejectReason((detail % 12).into()));
        let mut receive = |body| exchange.receive(&Message::new(TID, body), now);
        let result = match step[0] % 23 {
            0 => receive(Body::Req(req)),
            1 => receive(Body::Mra(Mra {
                local_id,
                remote_id,
                subject,
                service_timeout: Timeout::new(detail / 8),
            })),
            2 => receive(Body::Rej(Rej {
                local_id,
                subject,
                reason,
                ..Rej::default()
            })),
            3 => receive(Body::Rep(Rep {
                local_id,
                target_ack_delay: Timeout::new(detail),
                ..Rep::default()
            })),
            4 => receive(Body::Rtu(Ids {
                local_id,
                remote_id,
            })),
            5 => receive(Body::Dreq(Dreq {
                local_id,
                remote_id,
                remote_qpn: proto::Qpn::new((detail & 0x11).into()),
            })),
            6 => receive(Body::Drep(Ids {
                local_id,
                remote_id,
            })),
            7 => receive(Body::Lap(Lap {
                local_id,
                ack_timeout: Timeout::new(detail),
                ..Lap::default()
            })),
            8 => receive(Body::SidrRep(SidrRep::default())),
            9 => receive(Body::SidrReq(SidrReq::default())),
            call @ 10..=19 => {
                use Input::*;
                let calls = [
                    Accept,
                    Ready,
                    Reject(reason),
                    Disconnect,
                    ConfirmDisconnect,
                    PrepareMra,
                    Stalled,
                    DataArrived,
                    Migrated,
                    Granted,
                ];
                exchange.step(calls[usize::from(call) - 10], now)
            }
            wait => {
                now = match wait {
                    20 => now + Span::from_millis(u32::from(detail).pow(2)),
                    _ => exchange.deadline().unwrap_or(now).max(now),
                };
                let effects = exchange.step(timer(&exchange, &times), now);
                assert!(
                    exchange.deadline().is_none_or(|deadline| deadline > now),
                    "the timer would spin"
                );
                effects
            }
        };
        let effects = result.unwrap_or_default();
        events += u32::from(effects.event.is_some());
        effects
            .sample
            .into_iter()
            .for_each(|sample| times.learn(sample));
        if let Some((message, _)) = effects.send {
            let is_consumers = matches!(message.kind(), Kind::Req | Kind::Rep | Kind::SidrReq);
            assert_eq!(
                exchange.plain(message, Guid(1), TID).is_none(),
                is_consumers
            );
        }
    }
    assert!(
        events <= 7 - u32::from(exchange.is_active()),
        "{events} events would overflow the mailbox"
    );

    exchange.step(Input::Destroy, now).unwrap();
    if Demand::of(exchange.retry()) == Demand::Waiting {
        exchange.step(Input::Granted, now).unwrap();
    }
    for _ in 0..10_000 {
        let Some(retry) = exchange.retry() else {
            return;
        };
        assert!(retry.sends() <= 16);
        now = now.max(retry.deadline().unwrap());
        exchange.step(timer(&exchange, &times), now).unwrap();
    }
    panic!("a destroyed id never finishes: {exchange:?}");
}
