// SPDX-License-Identifier: GPL-2.0

//! Replies that need no id, because the message in hand says all that they have to.

use crate::{
    effects::Answer,
    message::{Body, Ids, Kind, Mad, Message, Payload, Rej, SidrRep, Subject},
    CommId, RejectReason,
};

/// What a message gets when it belongs to no id and no record. A request goes to a listener.
pub fn to_stranger(message: &Message) -> Option<Mad> {
    match message.body {
        // The peer holds a connection that we have not.
        Body::Rep(_) | Body::Rtu(_) => {
            reply(message, Answer::Rej(RejectReason::INVALID_COMM_ID), None)
        }
        Body::Dreq(dreq) => {
            let drep = Body::Drep(Ids {
                local_id: dreq.remote_id,
                remote_id: dreq.local_id,
            });
            Some(Message::new(message.tid, drep).emit(Payload::default()))
        }
        _ => None,
    }
}

/// Gives `answer` to a message. `original` is the answer as the consumer first made it.
pub fn reply(message: &Message, answer: Answer, original: Option<&Mad>) -> Option<Mad> {
    match (answer, message.body, original) {
        (Answer::SidrRep(_), Body::SidrReq(_), Some(original)) => Some(*original),
        (Answer::SidrRep(status), Body::SidrReq(req), None) => {
            let (request_id, service_id) = (req.request_id, req.service_id);
            let rep = SidrRep {
                request_id,
                service_id,
                status,
                ..SidrRep::default()
            };
            Some(Message::new(message.tid, Body::SidrRep(rep)).emit(Payload::default()))
        }
        (Answer::Rej(reason), _, None) => reject(message, reason, 0, Payload::default()),
        (Answer::Rej(reason), _, Some(original)) => match Message::parse(original).ok()?.body {
            Body::Rej(rej) => reject(
                message,
                reason,
                rej.info_length,
                Payload::of(Kind::Rej, original),
            ),
            _ => None,
        },
        _ => None,
    }
}

/// A REJ of the message in hand. A peer that is still repeating its REQ heeds no other kind.
pub fn reject(
    message: &Message,
    reason: RejectReason,
    info_length: u8,
    payload: Payload<'_>,
) -> Option<Mad> {
    let (subject, local_id, remote_id) = match message.body {
        Body::Req(req) => (Subject::REQ, CommId::NONE, req.local_id),
        Body::Rep(rep) => (Subject::REP, rep.remote_id, rep.local_id),
        Body::Rtu(rtu) => (Subject::OTHER, rtu.remote_id, rtu.local_id),
        _ => return None,
    };
    let rej = Rej {
        local_id,
        remote_id,
        subject,
        reason,
        info_length,
        ..Rej::default()
    };
    Some(Message::new(message.tid, Body::Rej(rej)).emit(payload))
}

impl Body {
    /// The id that the receiver goes by. A request has none, and a REJ may have none.
    pub fn receiver_id(&self) -> CommId {
        match *self {
            Self::Req(_) | Self::SidrReq(_) => CommId::NONE,
            Self::Mra(mra) => mra.remote_id,
            Self::Rej(rej) => rej.remote_id,
            Self::Rep(rep) => rep.remote_id,
            Self::Rtu(ids) | Self::Drep(ids) | Self::Apr(ids) => ids.remote_id,
            Self::Dreq(dreq) => dreq.remote_id,
            Self::Lap(lap) => lap.remote_id,
            Self::SidrRep(rep) => rep.request_id,
        }
    }
}
