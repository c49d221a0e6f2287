// SPDX-License-Identifier: GPL-2.0

//! The events that start in this module, rather than in a transport.
//!
//! Each is a note in the id, so raising one cannot fail. One thread at a time attends to an id's
//! notes. An event that a handler causes follows on that handler's thread, once it has returned.

use super::{
    enter,
    multicast::News,
    qp,
    state::{Phase, Progress, Role, Step},
    Id, Locked, State,
};
use crate::{
    entry::manager,
    explain::{Cause, Outcome},
};
use core::num::NonZeroI32;
use kernel::{prelude::*, sync::Arc};
use proto::report::Operation;
use rdma::{
    bindings,
    cma::{
        event::Event,
        id::{self, HandlerGuard},
    },
};

#[derive(Default)]
pub(super) struct Pending {
    /// A thread will look at the notes again.
    attended: bool,
    address_changed: bool,
}

impl Pending {
    /// Says that the caller will call [`Id::deliver_pending`].
    pub(super) fn attend(&mut self) {
        self.attended = true;
    }
}

enum Due {
    Event(bindings::rdma_cm_event_type, c_int),
    AddressChange,
    Group(News),
    Disconnect,
}

impl Id {
    /// Sees to it that the id's notes are looked at.
    pub(super) fn raise(self: &Arc<Self>, inner: &mut Locked<'_>) {
        if !core::mem::replace(&mut inner.pending.attended, true) {
            self.attend_later();
        }
    }

    fn attend_later(self: &Arc<Self>) {
        manager().queue.dispatch(|queue| id::schedule(self, queue));
    }

    /// Ends a step of resolution.
    pub(super) fn conclude(self: &Arc<Self>, inner: &mut Locked<'_>, step: Step, outcome: Outcome) {
        let operation = match step {
            Step::Addr => Operation::ResolveAddr,
            Step::Service => Operation::ResolveService,
            Step::Route => Operation::ResolveRoute,
        };
        let result = self.explain(inner, operation, outcome);
        enter(inner, State::Resolving(step, Progress::Done(result)));
        self.raise(inner);
    }

    /// Hears that the netdev `interface` now has the link-layer `address`.
    pub(crate) fn link_address_is(self: &Arc<Self>, interface: u32, address: &[u8]) {
        let mut inner = self.shared.lock();
        let link = inner.link();
        if inner.attachment.is_some()
            && link.interface == interface
            && !link.source.starts_with(address)
        {
            inner.pending.address_changed = true;
            self.raise(&mut inner);
        }
    }

    /// Hears that some next hop has moved.
    pub(crate) fn check_next_hop(self: &Arc<Self>) {
        let mut inner = self.shared.lock();
        if inner
            .next_hop
            .as_ref()
            .is_some_and(|watch| watch.has_moved())
        {
            self.raise(&mut inner);
        }
    }

    fn next_due(&self, inner: &mut Locked<'_>) -> Option<Due> {
        match inner.state {
            State::Removed | State::Destroyed => return None,
            State::Resolving(step, Progress::Done(result)) => {
                let (state, kind) = step.conclusion(result.is_ok());
                enter(inner, state);
                return Some(Due::Event(kind, result.err().map_or(0, Error::to_errno)));
            }
            _ => {}
        }
        if core::mem::take(&mut inner.pending.address_changed)
            && !matches!(inner.state, State::Disconnected)
        {
            return Some(Due::AddressChange);
        }
        self.next_hop_due(inner)
            .or_else(|| inner.groups.as_mut()?.next_news().map(Due::Group))
    }

    fn next_hop_due(&self, inner: &mut Locked<'_>) -> Option<Due> {
        inner.next_hop.as_ref().filter(|watch| watch.has_moved())?;
        // Servers take UNREACHABLE to mean that the connection was never established.
        if inner.role == Role::Passive && inner.state.phase() == Some(Phase::Established) {
            return Some(Due::Disconnect);
        }
        inner.next_hop = None;
        let is_over = matches!(
            inner.state,
            State::Disconnected | State::Connection(Phase::Closing | Phase::Failed | Phase::Closed)
        );
        if is_over || inner.role == Role::Passive {
            return None;
        }
        self.note_failure(inner, Cause::NeighbourMoved);
        Some(Due::Event(
            bindings::RDMA_CM_EVENT_UNREACHABLE,
            ETIMEDOUT.to_errno(),
        ))
    }

    /// svcrdma destroys the QP behind our back once its own disconnect has returned. That call ends
    /// the watch and then takes the QP lock, so it either forestalls this one or waits for it.
    fn disconnect_from_moved_client(&self) {
        let slot = self.shared.lock_qp();
        if self.shared.lock().next_hop.take().is_none() {
            return;
        }
        // The peer must hear even if the QP cannot be flushed, and there is no caller to tell.
        let _ = qp::flush(&slot);
        drop(slot);
        let mut inner = self.shared.lock();
        self.note_failure(&inner, Cause::NeighbourMoved);
        let _ = self.send_disconnect(&mut inner);
    }

    /// Delivers events until none is due, or the consumer has the id destroyed.
    pub(crate) fn deliver_pending(self: &Arc<Self>, handler: HandlerGuard<'_>) {
        loop {
            let mut inner = self.shared.lock();
            let due = self.next_due(&mut inner);
            inner.pending.attended = due.is_some();
            drop(inner);
            let answer = match due {
                None => return,
                Some(Due::Event(kind, status)) => handler.deliver(Event::new(kind, status)),
                Some(Due::AddressChange) => self.deliver_address_change(&handler),
                Some(Due::Group(news)) => {
                    self.deliver_group_news(&handler, news);
                    // Somebody who is leaving the group may be waiting for the lock.
                    drop(handler);
                    return self.attend_later();
                }
                Some(Due::Disconnect) => {
                    self.disconnect_from_moved_client();
                    Ok(())
                }
            };
            if answer.is_err() {
                return self.destroy_under(handler);
            }
        }
    }

    /// Servers answer this by listening on a new id, while the old one still has the address.
    fn deliver_address_change(&self, handler: &HandlerGuard<'_>) -> Result<(), NonZeroI32> {
        let set_yielding = |yielding| {
            let inner = self.shared.lock();
            if let (State::Listening(_), Some(lease)) = (&inner.state, &inner.lease) {
                lease.set_yielding(yielding);
            }
        };
        set_yielding(true);
        handler
            .deliver(Event::new(bindings::RDMA_CM_EVENT_ADDR_CHANGE, 0))
            .inspect(|()| set_yielding(false))
    }

    pub(crate) fn attend(self: &Arc<Self>) {
        manager().queue.started();
        self.deliver_pending(self.lock_handler());
    }
}
