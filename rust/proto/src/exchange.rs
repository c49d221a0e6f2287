// SPDX-License-Identifier: GPL-2.0

//! What the two state machines have in common, for the code that runs either.

use crate::{
    connection::{self, Connection},
    effects::{Effects, Input, Outgoing, Refusal},
    message::{Message, SidrRep},
    retry::Retry,
    sidr::{self, Sidr},
    time::Instant,
    Guid,
};

/// A conversation with one peer.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs)]
pub enum Exchange {
    Connection(Connection),
    Sidr(Sidr),
}

impl Exchange {
    /// Takes one step. A message goes through [`Self::receive`] instead.
    #[inline(always)]
    pub fn step(&mut self, input: Input, now: Instant) -> Result<Effects, Refusal> {
        match self {
            Self::Connection(connection) => connection.step(input, now),
            Self::Sidr(sidr) => sidr.step(input, now),
        }
    }

    /// Takes the step for a message that was addressed to this end.
    pub fn receive(&mut self, message: &Message, now: Instant) -> Result<Effects, Refusal> {
        match self {
            Self::Connection(connection) => connection.receive(message, now),
            Self::Sidr(sidr) => sidr.step(Input::Received(message.body.kind()), now),
        }
    }

    /// A message that holds nothing of the consumer's. See [`Connection::plain`].
    pub fn plain(&self, message: Outgoing, guid: Guid, new_tid: u64) -> Option<Message> {
        match self {
            Self::Connection(connection) => connection.plain(message, guid, new_tid),
            Self::Sidr(sidr) => (message == Outgoing::SidrRep).then(|| {
                sidr.answer(SidrRep {
                    status: SidrRep::REJECT,
                    ..SidrRep::default()
                })
            }),
        }
    }

    /// The message that awaits an answer.
    pub fn retry(&self) -> Option<&Retry> {
        match self {
            Self::Connection(connection) => connection.state().retry(),
            Self::Sidr(sidr) => match sidr.state() {
                sidr::State::ReqSent(retry, _) => Some(retry),
                _ => None,
            },
        }
    }

    /// When [`Input::Timer`] is next due.
    pub fn deadline(&self) -> Option<Instant> {
        match self {
            Self::Connection(connection) => connection.state().deadline(),
            Self::Sidr(_) => self.retry()?.deadline(),
        }
    }

    /// Whether there is more to do for the peer once the id has been destroyed.
    pub fn outlives_consumer(&self) -> bool {
        use connection::{
            Ending::Left,
            State::{DreqSent, Timewait},
        };
        matches!(self, Self::Connection(it) if matches!(it.state(), DreqSent(_) | Timewait { after: Left, .. }))
    }

    /// Whether this end sent the request.
    pub fn is_active(&self) -> bool {
        match self {
            Self::Connection(connection) => connection.is_active(),
            Self::Sidr(sidr) => sidr.is_active(),
        }
    }

    /// Whether it is over, so that the id may begin another.
    pub fn is_idle(&self) -> bool {
        match self {
            Self::Connection(connection) => *connection.state() == connection::State::Idle,
            Self::Sidr(sidr) => *sidr.state() == sidr::State::Idle,
        }
    }

    /// Whether it only waits for its packets to die out.
    pub fn is_in_timewait(&self) -> bool {
        matches!(self, Self::Connection(it) if matches!(it.state(), connection::State::Timewait { .. }))
    }

    /// Whether it is a request that the consumer has done nothing about.
    pub fn is_unanswered_request(&self) -> bool {
        match self {
            Self::Connection(it) => *it.state() == connection::State::ReqRcvd { mra: false },
            Self::Sidr(sidr) => *sidr.state() == sidr::State::ReqRcvd,
        }
    }

    /// Whether it is a request that has neither ended nor led to a connection.
    pub fn is_pending_request(&self) -> bool {
        use connection::State::{RepSent, ReqRcvd};
        match self {
            Self::Connection(it) => matches!(it.state(), ReqRcvd { .. } | RepSent(_)),
            Self::Sidr(_) => self.is_unanswered_request(),
        }
    }
}
