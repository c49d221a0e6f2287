// SPDX-License-Identifier: GPL-2.0

//! What goes into a state machine, and what comes out.

use crate::{
    message::{Kind, Subject},
    peer::{Pace, Sample},
    retry::{Awaited, Retry, Verdict},
    time::Timeout,
    RejectReason,
};

/// Something that happens to a connection or a SIDR exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Input {
    /// The consumer sends a REP, or a SIDR_REP.
    Accept,
    /// The consumer sends an RTU.
    Ready,
    /// The consumer sends a REJ.
    Reject(RejectReason),
    /// The consumer sends a DREQ.
    Disconnect,
    /// The consumer sends a DREP.
    ConfirmDisconnect,
    /// The consumer needs time, so duplicates are to get an MRA.
    PrepareMra,
    /// The peer has repeated a REQ whose handler is taking too long to say whether it needs time.
    Stalled,
    /// The QP has received data.
    DataArrived,
    /// The QP has moved to its alternate path.
    Migrated,
    /// The consumer lets go of the id.
    Destroy,
    /// The window has room for the message that was waiting.
    Granted,
    /// The timer has expired. There is no pace when early retries are off.
    Timer(Option<Pace>),
    /// An MRA has arrived.
    Mra(Subject, Timeout),
    /// A REJ has arrived.
    Rej(RejectReason),
    /// A message of any other type has arrived.
    Received(Kind),
}

/// Why an input has no effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// It makes no sense in this state.
    WrongState,
    /// The connection is established already.
    Connected,
    /// The message belongs to nothing that this id still knows: treat it as having no id.
    Stranger,
}

/// A message to send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Outgoing {
    Awaited(Awaited),
    Mra(Subject),
    /// `named` says whether the peer may know our id.
    Rej {
        reason: RejectReason,
        subject: Subject,
        named: bool,
    },
    Rtu,
    Drep,
    SidrRep,
}

impl Outgoing {
    /// The type of the message.
    pub fn kind(self) -> Kind {
        match self {
            Self::Awaited(Awaited::Req) => Kind::Req,
            Self::Awaited(Awaited::Rep) => Kind::Rep,
            Self::Awaited(Awaited::Dreq) => Kind::Dreq,
            Self::Awaited(Awaited::SidrReq) => Kind::SidrReq,
            Self::Mra(_) => Kind::Mra,
            Self::Rej { .. } => Kind::Rej,
            Self::Rtu => Kind::Rtu,
            Self::Drep => Kind::Drep,
            Self::SidrRep => Kind::SidrRep,
        }
    }
}

/// Why a message is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// It has not been sent before.
    First,
    /// Its answer is well overdue.
    EarlyRetry,
    /// Its interval is up.
    Retry,
    /// The peer repeated itself.
    Duplicate,
}

/// What the consumer is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The message in hand has arrived.
    Received,
    /// A message was never answered.
    Unanswered(Awaited),
    /// Data has arrived ahead of the RTU.
    Established,
    /// The QP may be used again.
    TimewaitExit,
}

/// What a duplicate of a request gets after the exchange is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// Nothing: its sender is not waiting.
    Silence,
    /// A new hearing: its sender has refused our REP as stale, and goes on asking for another.
    Afresh,
    /// A REJ.
    Rej(RejectReason),
    /// A SIDR_REP. This is its status, unless the message itself was kept.
    SidrRep(u8),
}

/// What the caller must do after a step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effects {
    /// Send this.
    pub send: Option<(Outgoing, Occasion)>,
    /// Deliver this.
    pub event: Option<Event>,
    /// Count the message in hand as a duplicate.
    pub duplicate: bool,
    /// Learn this about the peer.
    pub sample: Option<Sample>,
    /// The exchange is over: forget the peer's id and QPN, and keep this for duplicates.
    pub ended: Option<Answer>,
}

impl Effects {
    pub(crate) const NONE: Self = Self {
        send: None,
        event: None,
        duplicate: false,
        sample: None,
        ended: None,
    };
    pub(crate) const DUPLICATE: Self = Self {
        duplicate: true,
        ..Self::NONE
    };
    pub(crate) const RECEIVED: Self = Self::event(Event::Received);

    pub(crate) const fn event(event: Event) -> Self {
        Self {
            event: Some(event),
            ..Self::NONE
        }
    }

    pub(crate) const fn send(message: Outgoing) -> Self {
        Self {
            send: Some((message, Occasion::First)),
            ..Self::NONE
        }
    }

    /// The answer to a duplicate.
    pub(crate) const fn repeat(message: Outgoing) -> Self {
        Self {
            send: Some((message, Occasion::Duplicate)),
            ..Self::DUPLICATE
        }
    }

    pub(crate) const fn answered(sample: Option<Sample>) -> Self {
        Self {
            sample,
            ..Self::RECEIVED
        }
    }

    pub(crate) fn of_timer(message: Awaited, verdict: Verdict) -> Self {
        let again = |occasion| Self {
            send: Some((Outgoing::Awaited(message), occasion)),
            ..Self::NONE
        };
        match verdict {
            Verdict::Wait => Self::NONE,
            Verdict::SendEarly => again(Occasion::EarlyRetry),
            Verdict::Send => again(Occasion::Retry),
            Verdict::GiveUp => Self::event(Event::Unanswered(message)),
        }
    }
}

/// What an exchange needs of its peer's window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    /// No slot.
    None,
    /// A slot, which [`Input::Granted`] gives it.
    Waiting,
    /// The slot that it has.
    Holding,
}

impl Demand {
    /// A REP takes no slot, and any other message gives its slot up at its first timeout.
    /// Otherwise two hosts that connect to each other could wait for each other.
    pub fn of(retry: Option<&Retry>) -> Self {
        match retry {
            Some(retry) if retry.message() == Awaited::Rep => Self::None,
            Some(retry) if retry.sends() == 0 => Self::Waiting,
            Some(retry) if retry.is_in_flight() => Self::Holding,
            _ => Self::None,
        }
    }
}
