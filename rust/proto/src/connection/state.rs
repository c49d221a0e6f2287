// SPDX-License-Identifier: GPL-2.0

//! The state table of a connection.

use super::MAX_PEER_TIMEOUT;
use crate::{
    effects::{Effects, Event, Input, Outgoing, Refusal},
    message::{Kind, Subject},
    retry::{Awaited, Budget, Retry, Verdict},
    time::{Instant, Span, Timeout},
    RejectReason,
};

/// How long the consumer has to answer a DREQ before the peer gets its DREP regardless.
const DREP_GRACE: Span = Span::from_millis(1000);

/// Where a connection is. The specification's four MRA states are flags on their neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum State {
    Idle,
    ReqSent(Retry),
    ReqRcvd {
        mra: bool,
    },
    RepSent(Retry),
    RepRcvd {
        mra: bool,
    },
    Established(Alternate),
    DreqSent(Retry),
    /// `answer_by` is gone once the DREP has been sent for the consumer.
    DreqRcvd {
        answer_by: Option<Instant>,
    },
    Timewait {
        until: Instant,
        after: Ending,
    },
}

/// What has become of an established connection's alternate path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alternate {
    /// Nothing since the REQ.
    Untouched,
    /// The QP has moved to it.
    Migrated,
    /// A LAP has proposed a new one.
    #[expect(missing_docs)]
    LapRcvd { mra: bool },
}

/// What led to timewait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// A DREQ.
    Disconnect,
    /// Two DREQs that crossed. The consumer may still answer the peer's, which has had its DREP.
    CrossedDreqs,
    /// A REJ, in either direction.
    Reject,
    /// The destroy of a shared QP's id. The connection goes on, so a late RTU must draw no REJ.
    Left,
}

/// What a step needs to know of the connection.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    /// For each message that awaits an answer.
    pub budget: Budget,
    /// How long packets of the connection can linger.
    pub timewait: Span,
    /// An XRC target is shared, so one user's destroy must not disconnect it.
    pub is_shared: bool,
}

fn rej(reason: RejectReason, subject: Subject, named: bool) -> Effects {
    Effects::send(Outgoing::Rej {
        reason,
        subject,
        named,
    })
}

impl State {
    /// The next state, and what to do on the way there.
    #[inline(always)]
    #[rustfmt::skip]
    pub fn step(self, input: Input, terms: Terms, now: Instant) -> Result<(Self, Effects), Refusal> {
        use {Alternate::{LapRcvd, Untouched}, Input::*, Kind::{Dreq, Drep, Lap, Rep, Req, Rtu}, State::*};

        let timewait = |after| Timewait { until: now + terms.timewait, after };
        let sent = |message| Retry::sent(message, terms.budget, now);
        let send = |message| Effects::send(Outgoing::Awaited(message));
        let answered = |retry: Retry| Effects::answered(retry.sample(now));
        let refused = |reason| match reason {
            RejectReason::STALE_CONN => timewait(Ending::Reject),
            _ => Idle,
        };
        let acknowledged = |mut retry: Retry, more: Timeout| {
            let effects = if retry.is_acknowledged() { Effects::DUPLICATE } else { Effects::RECEIVED };
            let longest = MAX_PEER_TIMEOUT.span();
            retry.acknowledge(terms.budget, more.span().min(longest) + terms.timewait.min(longest), now);
            (retry, effects)
        };
        let dreq_rcvd = DreqRcvd { answer_by: Some(now + DREP_GRACE) };
        let drep = Effects::send(Outgoing::Drep);

        let input = match (self, input) {
            (ReqRcvd { .. } | RepSent(_) | RepRcvd { .. }, Destroy) => Reject(RejectReason::CONSUMER_DEFINED),
            _ => input,
        };

        Ok(match (self, input) {
            (ReqSent(retry), Granted) if retry.sends() == 0 => (ReqSent(sent(Awaited::Req)), send(Awaited::Req)),
            (ReqSent(retry), Reject(_) | Destroy) if retry.sends() == 0 => (Idle, Effects::NONE),
            (ReqSent(retry), Received(_) | Rej(_) | Mra(..)) if retry.sends() == 0 => return Err(Refusal::Stranger),
            (ReqSent(retry), Received(Rep)) => (RepRcvd { mra: false }, answered(retry)),
            (ReqSent(retry), Rej(reason)) => (refused(reason), answered(retry)),
            (ReqSent(retry), Mra(Subject::REQ, more)) => {
                let (retry, effects) = acknowledged(retry, more);
                (ReqSent(retry), effects)
            }
            (ReqSent(_), Reject(reason)) => (Idle, rej(reason, Subject::OTHER, true)),
            (ReqSent(_), Destroy) => (Idle, rej(RejectReason::TIMEOUT, Subject::OTHER, true)),

            (ReqRcvd { .. }, Accept) => (RepSent(sent(Awaited::Rep)), send(Awaited::Rep)),
            (ReqRcvd { mra }, Reject(reason)) => (Idle, rej(reason, Subject::REQ, mra)),
            (ReqRcvd { mra: false }, PrepareMra) => (ReqRcvd { mra: true }, Effects::NONE),
            (ReqRcvd { mra: true }, Received(Req)) | (ReqRcvd { .. }, Stalled) => (self, Effects::repeat(Outgoing::Mra(Subject::REQ))),
            (ReqRcvd { .. }, Rej(reason)) => (refused(reason), Effects::RECEIVED),

            (RepSent(retry), Received(Rtu)) => (Established(Untouched), answered(retry)),
            (RepSent(_), DataArrived) => (Established(Untouched), Effects::event(Event::Established)),
            (RepSent(_), Received(Dreq)) => (dreq_rcvd, Effects::RECEIVED),
            (RepSent(retry), Rej(reason)) => (refused(reason), answered(retry)),
            (RepSent(retry), Mra(Subject::REP, more)) => {
                let (retry, effects) = acknowledged(retry, more);
                (RepSent(retry), effects)
            }
            (RepSent(_), Reject(reason)) => (timewait(Ending::Reject), rej(reason, Subject::OTHER, true)),

            (RepRcvd { .. }, Ready) => (Established(Untouched), Effects::send(Outgoing::Rtu)),
            (RepRcvd { .. }, Reject(reason)) => (Idle, rej(reason, Subject::REP, true)),
            (RepRcvd { mra: false }, PrepareMra) => (RepRcvd { mra: true }, Effects::NONE),
            (RepRcvd { mra: true }, Received(Rep)) => (self, Effects::repeat(Outgoing::Mra(Subject::REP))),
            (RepRcvd { .. }, Received(Dreq)) => (dreq_rcvd, Effects::RECEIVED),
            (RepRcvd { .. }, Rej(_)) => (timewait(Ending::Reject), Effects::RECEIVED),

            (Established(_), Destroy) if terms.is_shared => (timewait(Ending::Left), Effects::NONE),
            (Established(_), Disconnect | Destroy) => (DreqSent(Retry::unsent(Awaited::Dreq)), Effects::NONE),
            (Established(_), Received(Dreq)) => (dreq_rcvd, Effects::RECEIVED),
            (Established(_), Received(Rep)) => (self, Effects::repeat(Outgoing::Rtu)),
            (Established(_), DataArrived) => return Err(Refusal::Connected),
            (Established(Untouched), Rej(_)) => (timewait(Ending::Reject), Effects::RECEIVED),
            (Established(Untouched | Alternate::Migrated), Migrated) => (Established(Alternate::Migrated), Effects::NONE),
            (Established(Untouched | Alternate::Migrated), Received(Lap)) => (Established(LapRcvd { mra: false }), Effects::RECEIVED),
            (Established(LapRcvd { mra: false }), PrepareMra) => (Established(LapRcvd { mra: true }), Effects::NONE),
            (Established(LapRcvd { mra: false }), Received(Lap)) => (self, Effects::DUPLICATE),
            (Established(LapRcvd { mra: true }), Received(Lap)) => (self, Effects::repeat(Outgoing::Mra(Subject::OTHER))),

            (DreqSent(retry), Granted) if retry.sends() == 0 => (DreqSent(sent(Awaited::Dreq)), send(Awaited::Dreq)),
            (DreqSent(retry), Received(Drep)) => (timewait(Ending::Disconnect), answered(retry)),
            // Neither consumer need call again, so neither end may wait for it.
            (DreqSent(_), Received(Dreq)) => (timewait(Ending::CrossedDreqs), Effects { event: Some(Event::Received), ..drep }),
            // A late RTU drew this from a peer that has finished; our next DREQ gets its DREP.
            (DreqSent(_), Rej(RejectReason::INVALID_COMM_ID)) => (self, Effects::NONE),
            (DreqSent(_), Rej(_)) => (timewait(Ending::Reject), Effects::RECEIVED),
            (DreqSent(_), Destroy) => (self, Effects::NONE),

            (DreqRcvd { .. }, ConfirmDisconnect) => (timewait(Ending::Disconnect), drep),
            (DreqRcvd { .. }, Received(Drep)) => (timewait(Ending::Disconnect), Effects::RECEIVED),
            (DreqRcvd { answer_by: Some(due) }, Timer(_)) if now >= due => (DreqRcvd { answer_by: None }, drep),
            (DreqRcvd { answer_by: Some(_) }, Received(Dreq)) => (self, Effects::DUPLICATE),
            (DreqRcvd { answer_by: Some(_) }, Destroy) => (Idle, drep),

            (Timewait { until, after: Ending::CrossedDreqs }, ConfirmDisconnect) => (Timewait { until, after: Ending::Disconnect }, Effects::NONE),
            (Timewait { until, after: Ending::CrossedDreqs }, Received(Drep)) => (Timewait { until, after: Ending::Disconnect }, Effects::RECEIVED),
            (Timewait { until, .. }, Timer(_)) if now >= until => (Idle, Effects::event(Event::TimewaitExit)),
            (Timewait { after: Ending::Reject, .. } | Idle, Received(_) | Rej(_) | Mra(..)) => return Err(Refusal::Stranger),
            (Timewait { .. } | DreqRcvd { .. }, Received(Dreq)) => (self, Effects::repeat(Outgoing::Drep)),
            (Timewait { .. } | DreqRcvd { .. } | Idle, Destroy) => (Idle, Effects::NONE),

            (ReqSent(mut retry) | RepSent(mut retry) | DreqSent(mut retry), Timer(pace)) => {
                let verdict = retry.poll(terms.budget, pace, now);
                let next = match (self, verdict) {
                    (DreqSent(_), Verdict::GiveUp) => timewait(Ending::Disconnect),
                    (_, Verdict::GiveUp) => Idle,
                    (ReqSent(_), _) => ReqSent(retry),
                    (RepSent(_), _) => RepSent(retry),
                    _ => DreqSent(retry),
                };
                (next, Effects::of_timer(retry.message(), verdict))
            }
            (_, Timer(_)) => (self, Effects::NONE),
            (_, Received(Req | Rep | Rtu)) => (self, Effects::DUPLICATE),
            _ => return Err(Refusal::WrongState),
        })
    }

    /// The message that awaits an answer.
    pub fn retry(&self) -> Option<&Retry> {
        match self {
            Self::ReqSent(retry) | Self::RepSent(retry) | Self::DreqSent(retry) => Some(retry),
            _ => None,
        }
    }

    /// When [`Input::Timer`] is next due.
    pub fn deadline(&self) -> Option<Instant> {
        match *self {
            Self::DreqRcvd { answer_by } => answer_by,
            Self::Timewait { until, .. } => Some(until),
            _ => self.retry()?.deadline(),
        }
    }

    /// Whether the peer's id and QPN still belong to this connection.
    pub fn is_live(&self) -> bool {
        !matches!(self, Self::Idle | Self::Timewait { .. })
    }
}
