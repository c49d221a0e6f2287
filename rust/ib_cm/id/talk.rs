// SPDX-License-Identifier: GPL-2.0

//! An exchange, and everything that the kernel holds for it.

use crate::{
    listener::{Lane, Listener, Pending},
    records::{Fingerprint, Record, Records},
    route::Route,
    tables::{Claim, Origin},
    window::Slot,
};
use kernel::{prelude::*, sync::Arc};
use proto::{
    connection::MRA_SERVICE_TIMEOUT,
    effects::{Answer, Outgoing},
    exchange::Exchange,
    message::{Kind, Mad, Payload},
    time::{Instant, Span},
    Guid,
};

/// The peer, as known from its REQ, REP or SIDR_REQ.
#[derive(Clone, Copy)]
pub(crate) struct Sender {
    pub(crate) origin: Origin,
    pub(crate) fingerprint: Fingerprint,
    /// How long it may go on repeating that message.
    pub(crate) span: Span,
    /// It has had an MRA from us.
    pub(crate) is_patient: bool,
}

pub(crate) struct Talk {
    pub(crate) exchange: Exchange,
    pub(crate) route: Route,
    pub(super) alternate: Option<KBox<Route>>,
    pub(crate) started: Instant,
    pub(super) sender: Option<Sender>,
    /// The last message that held something of the consumer's, while it may be sent again.
    pub(super) kept: Option<KBox<Mad>>,
    pub(super) slot: Slot,
    /// When the timer expires.
    pub(super) armed: Instant,
    pub(super) pending: Option<Pending>,
    /// Where a request waits, until a consumer has taken it.
    pub(super) lane: Option<Lane>,
    /// It counts among its port's orphans.
    pub(super) is_adopted: bool,
}

impl Talk {
    pub(crate) fn new(
        exchange: Exchange,
        route: Route,
        alternate: Option<KBox<Route>>,
        now: Instant,
    ) -> Self {
        Self {
            exchange,
            route,
            alternate,
            started: now,
            sender: None,
            kept: None,

            slot: Slot::None,
            armed: Instant::NEVER,
            pending: None,
            lane: None,
            is_adopted: false,
        }
    }

    pub(crate) fn await_listener(&mut self, sender: Sender, listener: &Arc<Listener>) {
        self.sender = Some(sender);
        self.pending = Some(Pending::new(listener));
        self.lane = Some(Lane::Fresh);
    }

    pub(crate) fn lane(&self) -> Option<Lane> {
        self.lane
    }

    /// Whether a request has spent half its sender's patience waiting for its handler to return.
    /// An MRA any sooner would only slow a Linux peer's retries.
    pub(super) fn is_late_for_handler(&self, now: Instant) -> bool {
        self.lane == Some(Lane::Fresh)
            && (self.sender).is_some_and(|it| now >= self.started + it.span / 2)
    }

    /// What the exchange holds of the peer's while it is live.
    pub(super) fn claims(&self) -> impl Iterator<Item = Claim> {
        let id = self
            .sender
            .and_then(|Sender { origin, .. }| match &self.exchange {
                Exchange::Connection(it) => {
                    (!it.is_active()).then(|| Claim::id(origin, it.ids().remote_id))
                }
                Exchange::Sidr(it) => Some(Claim::sidr(origin, it.request().request_id)),
            });
        [id, self.qpn_claim()].into_iter().flatten()
    }

    pub(super) fn qpn_claim(&self) -> Option<Claim> {
        match &self.exchange {
            Exchange::Connection(it) => Some(Claim::qpn(self.sender?.origin, it.remote_qpn())),
            Exchange::Sidr(_) => None,
        }
    }

    pub(super) fn is_remembered(&self, records: &Records) -> bool {
        self.sender
            .is_some_and(|sender| records.get(sender.fingerprint, self.started).is_some())
    }

    /// What to remember of an exchange that has ended with `answer`.
    pub(super) fn record(&mut self, answer: Answer, now: Instant) -> Option<(Fingerprint, Record)> {
        let original = match answer {
            Answer::Afresh => return None,
            // A late REP is answered as one for a dead id, which needs no record.
            Answer::Silence if self.exchange.is_active() => return None,
            Answer::Silence => None,
            Answer::Rej(_) => self.kept.take_if(|kept| Kind::of(kept) == Some(Kind::Rej)),
            Answer::SidrRep(_) => self.kept.take(),
        };
        let sender = self.sender?;
        // After an MRA a Linux peer waits its whole timeout between tries. Outlast two of them.
        let patience = MRA_SERVICE_TIMEOUT.span() * if sender.is_patient { 3 } else { 0 };
        Some((
            sender.fingerprint,
            Record {
                answer,
                original,
                expires: now + sender.span.max(patience),
            },
        ))
    }

    /// Writes a message that the state machine has asked for.
    pub(super) fn format(
        &mut self,
        message: Outgoing,
        guid: Guid,
        new_tid: u64,
        mad: &mut Mad,
    ) -> Option<()> {
        if let (Outgoing::Mra(_), Some(sender)) = (message, &mut self.sender) {
            sender.is_patient = true;
        }
        match &self.kept {
            Some(kept) if Kind::of(kept) == Some(message.kind()) => *mad = **kept,
            _ => {
                mad.fill(0);
                let plain = self.exchange.plain(message, guid, new_tid);
                plain.as_ref()?.write(Payload::default(), mad)
            }
        }
        Some(())
    }

    /// Lets go of what the state no longer needs.
    pub(super) fn tidy(&mut self) {
        self.kept.take_if(|kept| {
            let awaited = self
                .exchange
                .retry()
                .map(|retry| Outgoing::Awaited(retry.message()).kind());
            let kind = Kind::of(kept);
            kind != awaited && !matches!(kind, Some(Kind::Rtu | Kind::Drep))
        });
        if self.pending.is_some() && self.lane.is_none() && !self.exchange.is_pending_request() {
            self.pending = None;
        }
    }
}
