// SPDX-License-Identifier: GPL-2.0

//! Bytes, paths, ids and what the two ends agree on.

mod common;

use common::*;
use proto::{
    connection::{qp, Connection, Transport},
    effects::{Answer, Input, Refusal},
    keyed::Key,
    message::*,
    path::{Arrival, Link, Path},
    service::Reserved,
    stateless,
    time::Timeout,
    CommId, FlowLabel, Gid, Psn, Qpn, RejectReason, ServiceId,
};

fn plain(body: Body) -> Mad {
    Message::new(TID, body).emit(Payload::default())
}

fn path(link: Link, hop_limit: u8) -> Path {
    Path {
        sgid: Gid::new(0xfe80, 1),
        dgid: Gid::new(0xfe80, 2),
        link,
        service_id: req().service_id,
        flow_label: FlowLabel::new(0xabcde),
        hop_limit,
        traffic_class: 0x68,
        pkey: 0xffff,
        sl: 3,
        mtu: 3,
        rate: 7,
        packet_lifetime: Timeout::new(16),
    }
}

#[test]
fn a_req_has_its_fields_where_the_specification_puts_them() {
    let primary = PathInfo::offer(
        &path(Link::Ib { slid: 5, dlid: 9 }, 0),
        Timeout::new(0),
        None,
    );
    let mad = plain(Body::Req(Req {
        primary,
        srq: true,
        flow_control: true,
        ..req()
    }));
    assert_eq!(
        mad[..24],
        [1, 7, 2, 3, 0, 0, 0, 0, 0, 0, 0, 0x77, 0, 0, 0, 1, 0, 0x10, 0, 0, 0, 0, 0, 0]
    );
    let data = &mad[24..];
    assert_eq!(data[..4], [0xc1, 0x1e, 0, 1]);
    assert_eq!(data[32..40], [0, 0, 0x11, 4, 0, 0, 0, 2]);
    assert_eq!(
        data[43..56],
        [0xa1, 0, 0x11, 0x11, 0xa6, 0xff, 0xff, 0x35, 0xf8, 0, 5, 0, 9]
    );
    assert_eq!(data[88..96], [0xab, 0xcd, 0xe0, 7, 0x68, 0, 0x38, 0x88]);
}

#[test]
fn private_data_has_the_specified_room() {
    assert_eq!(
        Kind::ALL.map(|kind| kind.private_data().len()),
        [92, 222, 148, 196, 224, 220, 224, 216, 136, 168, 148]
    );
    let of = |info, private_data| Payload {
        info: &[0; 256][..info],
        private_data: &[0; 256][..private_data],
    };
    assert!(
        of(72, 148).fits(Kind::Rej) && !of(73, 0).fits(Kind::Rej) && !of(0, 149).fits(Kind::Rej)
    );
}

#[test]
fn bad_headers_and_lengths_are_refused() {
    let changed = |body, index: usize, value| {
        let mut mad = plain(body);
        mad[index] = value;
        Message::parse(&mad).err()
    };
    let (rej, mra, sidr) = (
        Body::Rej(Rej::default()),
        Body::Mra(Mra::default()),
        Body::SidrRep(SidrRep::default()),
    );
    for (body, index, value) in [
        (rej, 0, 2),
        (rej, 1, 3),
        (rej, 2, 1),
        (rej, 3, 1),
        (rej, 33, 73 << 1),
        (mra, 32, 0xc0),
        (sidr, 29, 73),
    ] {
        assert_eq!(
            changed(body, index, value),
            Some(ParseError::Malformed),
            "byte {index}"
        );
    }
    for (index, value) in [(17, 0x0f), (17, 0x1b), (16, 1)] {
        assert_eq!(changed(rej, index, value), Some(ParseError::Unknown));
    }
    assert_eq!(changed(rej, 33, 72 << 1), None);
}

#[test]
fn the_receiver_reverses_a_path_and_keeps_its_label() {
    let arrival = Arrival::Ib {
        slid: 6,
        sl: 1,
        path_bits: 2,
        opa: true,
    };
    let reversed = |link, hop_limit| {
        let sent = path(link, hop_limit);
        let req = Req {
            primary: PathInfo::offer(&sent, Timeout::new(0), None),
            ..req()
        };
        let got = req.primary_path(arrival, 255);
        assert_eq!(
            (got.flow_label, got.traffic_class, got.hop_limit),
            (sent.flow_label, sent.traffic_class, 255)
        );
        assert_eq!(
            (got.packet_lifetime, req.alternate_path(arrival)),
            (sent.packet_lifetime, None)
        );
        (got.link, got.sl, req.data_lid(arrival))
    };
    assert_eq!(
        reversed(Link::Ib { slid: 5, dlid: 9 }, 0),
        (Link::Ib { slid: 9, dlid: 6 }, 3, 5)
    );
    // Routed, so the LIDs are permissive and the packet's own are used.
    assert_eq!(
        reversed(Link::Ib { slid: 5, dlid: 9 }, 64),
        (Link::Ib { slid: 2, dlid: 6 }, 1, 6)
    );
    assert_eq!(
        reversed(
            Link::Opa {
                slid: 0x1_0005,
                dlid: 9
            },
            0
        ),
        (
            Link::Opa {
                slid: 9,
                dlid: 0x1_0005
            },
            3,
            0
        )
    );
}

fn handshake(transport: Transport) -> (Connection, Connection) {
    let mut req = req();
    let mut client = Connection::connect(&mut req, transport, LIFETIMES, TID);
    client.step(Input::Granted, at(0)).unwrap();
    assert_eq!(
        (client.qp_init().is_some(), client.qp_rtr(), client.qp_rts()),
        (true, None, None)
    );
    let mut server = Connection::requested(
        &req,
        req.receiver_transport().unwrap(),
        LIFETIMES,
        TID,
        SERVER,
    );
    let mut rep = Rep {
        qpn: Qpn::new(0x22),
        psn: Psn::new(0x2222),
        responder_resources: 1,
        initiator_depth: 3,
        ..Rep::default()
    };
    (rep.rnr_retry_count, rep.target_ack_delay) = (7, Timeout::new(16));
    server.accept(&mut rep, at(0)).unwrap();
    client
        .receive(&server.answer(Body::Rep(rep)), at(0))
        .unwrap();
    (client, server)
}

#[test]
fn each_qp_gets_what_the_other_end_stated() {
    let (client, server) = handshake(Transport::Rc);
    let rtr = |qpn, psn, resources| {
        Some(qp::Rtr {
            mtu: 3,
            remote_qpn: Qpn::new(qpn),
            rq_psn: Psn::new(psn),
            responder_resources: resources,
        })
    };
    let rts = |psn, rnr_retry_count, initiator_depth, timeout| {
        let requester = Some(qp::Requester {
            retry_count: 6,
            rnr_retry_count,
            initiator_depth,
        });
        Some(qp::Rts::Start {
            sq_psn: Psn::new(psn),
            requester,
            ack_timeout: Some(Timeout::new(timeout)),
        })
    };
    assert_eq!(
        (client.qp_rtr(), client.qp_rts()),
        (rtr(0x22, 0x1111, Some(3)), rts(0x2222, 7, 1, 18))
    );
    assert_eq!(
        (server.qp_rtr(), server.qp_rts()),
        (rtr(0x11, 0x2222, Some(1)), rts(0x1111, 5, 3, 17))
    );

    let (initiator, target) = handshake(Transport::XrcInitiator);
    assert_eq!(
        (initiator.qp_rtr(), target.qp_rtr()),
        (rtr(0x22, 0x1111, None), rtr(0x11, 0x2222, Some(1)))
    );
    let unreliable = qp::Rts::Start {
        sq_psn: Psn::new(0x1111),
        requester: None,
        ack_timeout: None,
    };
    assert_eq!(handshake(Transport::Uc).1.qp_rts(), Some(unreliable));
}

#[test]
fn a_message_must_name_both_ends_and_the_qp() {
    let (_, mut server) = handshake(Transport::Rc);
    let mut dreq = |local_id, qpn| {
        let body = Body::Dreq(Dreq {
            local_id,
            remote_id: SERVER,
            remote_qpn: Qpn::new(qpn),
        });
        server.receive(&Message::new(TID, body), at(0)).err()
    };
    assert_eq!(dreq(CommId(1), 0x22), Some(Refusal::Stranger));
    assert_eq!(dreq(CLIENT, 0x23), Some(Refusal::WrongState));
    assert_eq!(dreq(CLIENT, 0x22), None);
}

#[test]
fn a_remembered_rej_keeps_its_payload_and_names_the_req() {
    let reason = RejectReason::CONSUMER_DEFINED;
    let late = Rej {
        local_id: SERVER,
        remote_id: CLIENT,
        subject: Subject::OTHER,
        reason,
        ..Rej::default()
    };
    let original = Message::new(TID, Body::Rej(late)).emit(Payload {
        info: &[],
        private_data: b"busy",
    });
    let again = stateless::reply(
        &Message::new(TID, Body::Req(req())),
        Answer::Rej(reason),
        Some(&original),
    )
    .unwrap();
    assert_eq!(
        Message::parse(&again).unwrap().body,
        Body::Rej(Rej {
            local_id: CommId::NONE,
            subject: Subject::REQ,
            ..late
        })
    );
    assert_eq!(
        Payload::of(Kind::Rej, &again),
        Payload::of(Kind::Rej, &original)
    );
}

#[test]
fn only_the_assign_me_value_is_allowed_in_the_assigned_range() {
    let listen = |id, serial| ServiceId(id).for_listen(|| serial).map(|id| id.0);
    assert_eq!(listen(0x0202_c9ff_fe00_0001, 0), Err(Reserved));
    assert_eq!(listen(0x0002_c9ff_fe00_0001, 0), Ok(0x0002_c9ff_fe00_0001));
    assert_eq!(listen(0x0200_0000_0000_0000, 0), Ok(0x0200_0000_0000_0001));
    assert_eq!(
        listen(0x0200_0000_0000_0000, u64::MAX).map(|id| id >> 56),
        Ok(2)
    );
}

#[test]
fn comm_ids_do_not_repeat_or_count_up() {
    let key = Key([
        0x243f_6a88_85a3_08d3,
        0x1319_8a2e_0370_7344,
        0xa409_3822_299f_31d0,
        0x082e_fa98_ec4e_6c89,
    ]);
    let mut ids: Vec<u32> = (0..200_000)
        .filter_map(|counter| key.comm_id(counter))
        .map(|id| id.0)
        .collect();
    let changed_bits: u32 = ids
        .windows(2)
        .map(|pair| (pair[0] ^ pair[1]).count_ones())
        .sum();
    assert_eq!((changed_bits + 100_000) / 200_000, 16);
    ids.sort_unstable();
    ids.dedup();
    assert_eq!(ids.len(), 200_000);

    let mad = plain(Body::Req(req()));
    for bit in 0..MAD_SIZE * 8 {
        let mut other = mad;
        other[bit / 8] ^= 1 << (bit % 8);
        assert_ne!(key.digest(0, &other), key.digest(0, &mad));
    }
}
