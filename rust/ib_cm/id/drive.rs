// SPDX-License-Identifier: GPL-2.0

//! Carrying out what the state machine has decided.
//!
//! Tables, the window, the mailbox and the timer change under the id's lock. Drivers are called
//! after it is dropped, because interrupts take that lock.

use super::{Id, Locked, Role, Talk};
use crate::{
    fifo::Ticket,
    port::Port,
    report::{Cause, Count},
    trace,
    window::Slot,
};
use kernel::{prelude::*, sync::Arc};
use proto::{
    effects::{Answer, Demand, Effects, Input, Occasion, Outgoing},
    time::Instant,
    Gid,
};
use rdma::{
    clock,
    mad::{ReceivedMad, SendBuffer, Target},
    work::Timer,
};

/// A peer for which a slot has come free while others wait for one.
type Freed = Option<(Arc<Port>, Gid)>;

impl Id {
    /// Applies a step's effects, and drops the lock. `mad` is the message that caused the step.
    pub(super) fn commit(
        self: &Arc<Self>,
        mut inner: Locked<'_>,
        effects: &mut Effects,
        mad: Option<ReceivedMad>,
        now: Instant,
    ) {
        let Some(talk) = inner.talk() else {
            return;
        };
        let freed = self.fit_window(talk, effects, now);
        match effects.send {
            Some((message, occasion)) => {
                self.settle_and_send(inner, effects, mad, now, (message, occasion))
            }
            None => self.settle(inner, effects, mad, now),
        }
        Self::pass_slots_on(freed);
    }

    /// Brings the tables, the timer and the mailbox up to date, and drops the lock.
    fn settle(
        self: &Arc<Self>,
        mut inner: Locked<'_>,
        effects: &Effects,
        mad: Option<ReceivedMad>,
        now: Instant,
    ) {
        let (is_orphan, is_delivering) = (inner.is_orphan(), inner.mailbox.is_delivering);
        let Some(talk) = inner.talk() else {
            return;
        };
        if let Some(answer) = effects.ended {
            self.remember(talk, answer, now);
        }
        if is_orphan && !talk.exchange.outlives_consumer() {
            return self.retire(inner);
        }
        talk.tidy();
        self.public.show(&talk.exchange);
        // The end of timewait cannot be delivered until the handler returns, and most destroy the id.
        if !(is_delivering && talk.exchange.is_in_timewait()) {
            self.arm(talk, now);
        }
        if let Some(event) = effects.event.filter(|_| !is_orphan) {
            if talk.lane.is_none() && !is_delivering {
                // The worker needs the lock, and so will find the event.
                self.schedule_arrival(&talk.route.port);
            }
            inner.mailbox.push(event, mad);
        }
    }

    /// A message that cannot be sent is as good as lost on the wire, and the same retries mend it.
    fn settle_and_send(
        self: &Arc<Self>,
        mut inner: Locked<'_>,
        effects: &Effects,
        mad: Option<ReceivedMad>,
        now: Instant,
        (message, occasion): (Outgoing, Occasion),
    ) {
        let Some(talk) = inner.talk() else {
            return;
        };
        trace::sending(&self.public, message, occasion);
        if let Outgoing::Rej { reason, .. } = message {
            self.explain_rej(talk, Cause::RejSent(reason));
        }
        let port = talk.route.port.clone();
        let target = Target {
            qpn: self.public.remote_cm_qpn(),
            pkey_index: talk.route.pkey_index,
        };
        let buffer = SendBuffer::new(&port.agent, target).and_then(|mut buffer| {
            let new_tid = port.agent.tid(self.public.local_id().0);
            talk.format(message, self.adapter.device.guid(), new_tid, buffer.mad())
                .ok_or(EINVAL)?;
            Ok(buffer)
        });
        let way = port.way_to(&talk.route.address);
        self.settle(inner, effects, mad, now);

        let sent = port.send(buffer, way, &self.adapter.shared.timers);
        match sent {
            Ok(()) => port.count_sent(message.kind(), occasion),
            Err(_) => self.adapter.count(Count::SendsLost),
        }
        if occasion == Occasion::EarlyRetry {
            self.adapter.count(Count::EarlyRetries);
        }
    }

    /// Takes or gives up a slot as the state demands.
    fn fit_window(self: &Arc<Self>, talk: &mut Talk, effects: &mut Effects, now: Instant) -> Freed {
        let demand = Demand::of(talk.exchange.retry());
        let joins = demand == Demand::Waiting && talk.slot == Slot::None;
        let leaves = demand == Demand::None && talk.slot != Slot::None;
        if !joins && !leaves && effects.sample.is_none() {
            return None;
        }
        let (mut peers, peer) = (talk.route.port.peers.lock(), talk.route.peer());
        if let Some(sample) = effects.sample {
            peers.learn(peer, sample);
        }
        let slot_freed =
            leaves && peers.leave(peer, self, core::mem::replace(&mut talk.slot, Slot::None));
        if joins {
            talk.slot = peers.admit(peer, self, now);
        }
        let has_grown = peers.take_grown();
        drop(peers);
        if has_grown {
            self.adapter.sweep_later(&mut self.adapter.tables.lock());
        }
        if joins && !matches!(talk.slot, Slot::Queued(_)) {
            effects.send = talk
                .exchange
                .step(Input::Granted, now)
                .ok()
                .and_then(|granted| granted.send);
        }
        slot_freed.then(|| (talk.route.port.clone(), peer))
    }

    /// No id may be locked.
    #[inline(always)]
    pub(super) fn pass_slots_on(freed: Freed) {
        if let Some((port, peer)) = freed {
            Self::grant_slots(&port, peer);
        }
    }

    fn grant_slots(port: &Port, peer: Gid) {
        let next = || port.peers.lock().next(peer);
        while let Some((ticket, id)) = next() {
            if !id.grant(port, peer, ticket) {
                port.peers.lock().leave(peer, &id, Slot::Held);
            }
        }
    }

    /// Hands the id a slot, unless it has stopped waiting for it.
    fn grant(self: &Arc<Self>, port: &Port, peer: Gid, ticket: Ticket) -> bool {
        let (mut inner, now) = (self.inner.lock(), clock::now());
        let Some(talk) = inner.talk().filter(|talk| {
            talk.slot == Slot::Queued(ticket)
                && talk.route.peer() == peer
                && talk.route.port.number == port.number
        }) else {
            return false;
        };
        talk.slot = Slot::Held;
        let mut effects = talk.exchange.step(Input::Granted, now).unwrap_or_default();
        self.commit(inner, &mut effects, None, now);
        true
    }

    fn remember(self: &Arc<Self>, talk: &mut Talk, answer: Answer, now: Instant) {
        let mut tables = self.adapter.tables.lock();
        talk.claims()
            .for_each(|claim| tables.claims.remove(claim, self));
        if let Some((fingerprint, record)) = talk.record(answer, now) {
            match tables.records.insert(fingerprint, record) {
                Ok(()) => self.adapter.sweep_later(&mut tables),
                Err(_) => self.adapter.count(Count::NoMemory),
            }
        }
        talk.sender = None;
    }

    /// A timer that would expire too soon is left alone: most are overtaken before they do.
    pub(super) fn arm(self: &Arc<Self>, talk: &mut Talk, now: Instant) {
        let due = talk.exchange.deadline().unwrap_or(Instant::NEVER);
        if due < talk.armed {
            talk.armed = due;
            Timer::arm(self, &self.adapter.shared.timers, due - now);
        }
    }

    pub(super) fn expired(this: Arc<Self>) {
        let (mut inner, now) = (this.inner.lock(), clock::now());
        let is_orphan = inner.is_orphan();
        let Some(talk) = inner.talk() else {
            return;
        };
        if is_orphan && talk.route.is_dead() {
            return this.retire(inner);
        }
        talk.armed = Instant::NEVER;

        let (before, port) = (talk.exchange.retry().copied(), &talk.route.port);
        let pace = (before.filter(|_| port.retries_early()))
            .map(|retry| port.peers.lock().pace(talk.route.peer(), retry.message()));
        let mut effects = talk
            .exchange
            .step(Input::Timer(pace), now)
            .unwrap_or_default();
        if let Some(retry) = before.filter(|_| effects.event.is_some()) {
            this.explain_giving_up(talk, &retry, is_orphan, now);
        }
        this.commit(inner, &mut effects, None, now);
    }

    /// Leaves the id unused, holding nothing and in no table, and drops the lock.
    pub(super) fn retire(self: &Arc<Self>, mut inner: Locked<'_>) {
        let freed = self.vacate(&mut inner);
        drop(inner);
        Self::pass_slots_on(freed);
    }

    /// The part of [`Self::retire`] that needs the lock.
    pub(super) fn vacate(self: &Arc<Self>, inner: &mut Locked<'_>) -> Freed {
        self.public.show_idle();
        if matches!(inner.role, Role::Unused) {
            return None;
        }
        let mut tables = self.adapter.tables.lock();
        tables.ids.remove(self.public.local_id(), self);
        let mut freed = None;
        if let Some(talk) = inner.talk() {
            talk.claims()
                .for_each(|claim| tables.claims.remove(claim, self));
            drop(tables);
            Timer::cancel(self);
            let (port, peer) = (&talk.route.port, talk.route.peer());
            if talk.is_adopted {
                port.disown();
            }
            if talk.slot != Slot::None && port.peers.lock().leave(peer, self, talk.slot) {
                freed = Some((port.clone(), peer));
            }
        }
        inner.role = Role::Unused;
        freed
    }
}
