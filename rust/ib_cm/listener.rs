// SPDX-License-Identifier: GPL-2.0

//! A listening id's queues: requests that have not been offered, and ones to offer again.

use crate::{fifo::Fifo, id::Id, port::Port, report::Count};
use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, SpinLockIrq,
    },
};
use proto::{time::Span, ServiceId};
use rdma::{impl_has_timer, work::Timer};

/// How many workers one listener's new requests may occupy.
const MAX_OFFERS: u32 = 8;
/// How long to leave a consumer that has no room: briefly while it makes progress.
const MIN_PAUSE: Span = Span::from_millis(1);
const MAX_PAUSE: Span = Span::from_millis(32);

/// However many are deferred, each is offered once in this many pauses.
const PAUSES_PER_ROUND: usize = 128;

/// Which queue a request waits in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    Fresh,
    /// The consumer has turned it away for want of room.
    Deferred,
}

#[derive(Default)]
struct Queues {
    fresh: Fifo<Arc<Id>>,
    /// Fresh requests whose work is queued or running.
    offers: u32,
    deferred: Fifo<Arc<Id>>,
    /// The timer is armed, or a deferred request is on offer.
    is_reoffering: bool,
    pause: Span,
    /// Deferred requests that have been refused again since the last pause.
    refusals: usize,
    /// Handlers that are running with a pointer to the listening id.
    running: u32,
    closed: bool,
}

#[pin_data]
pub(crate) struct Listener {
    /// Refers back to the listener until it is destroyed.
    pub(crate) id: Arc<Id>,
    pub(crate) service_id: ServiceId,
    pending: Atomic<u32>,
    #[pin]
    queues: SpinLockIrq<Queues>,
    #[pin]
    timer: Timer<Self>,
}

impl_has_timer!(Listener, timer, Listener::reoffer);

/// A request's place within its listener's bound.
pub(crate) struct Pending(Arc<Listener>);

impl Pending {
    pub(crate) fn new(listener: &Arc<Listener>) -> Self {
        listener.pending.add(1, Relaxed);
        Self(listener.clone())
    }

    pub(crate) fn listener(&self) -> &Arc<Listener> {
        &self.0
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.0.pending.fetch_sub(1, Relaxed);
    }
}

impl Listener {
    pub(crate) fn new(id: Arc<Id>, service_id: ServiceId) -> Result<Arc<Self>> {
        let listener = pin_init!(Self {
            id,
            service_id,
            pending: Atomic::new(0),
            queues <- new_spinlock_irq!(Queues::default()),
            timer <- Timer::new(),
        });
        Arc::pin_init(listener, crate::atomic())
    }

    /// How many requests have arrived and neither ended nor become connections.
    pub(crate) fn pending(&self) -> u32 {
        self.pending.load(Relaxed)
    }

    /// Offers a new request now, or when its turn comes.
    pub(crate) fn submit(&self, request: Arc<Id>, port: &Port) {
        let mut queues = self.queues.lock();
        if queues.closed || queues.offers < MAX_OFFERS {
            queues.offers += 1;
            return request.schedule_arrival(port);
        }
        let queued = queues.fresh.push(request);
        drop(queues);
        Self::forget_if_unqueued(queued);
    }

    /// The sender will ask again.
    fn forget_if_unqueued<T>(queued: Result<T, Arc<Id>>) {
        if let Err(request) = queued {
            request.forget(Count::NoMemory);
        }
    }

    /// Runs a handler, unless the listener is closed.
    pub(crate) fn offer<R>(&self, handler: impl FnOnce() -> R) -> Option<R> {
        let mut queues = self.queues.lock();
        if queues.closed {
            return None;
        }
        queues.running += 1;
        drop(queues);
        let result = handler();
        let mut queues = self.queues.lock();
        queues.running -= 1;
        if queues.closed {
            self.id.adapter.handler_returned.notify_all();
        }
        Some(result)
    }

    /// Ends an offer and starts the next. A request that the consumer had no room for comes back.
    pub(crate) fn offer_ended(self: &Arc<Self>, lane: Lane, refused: Option<Arc<Id>>) {
        let mut queues = self.queues.lock();
        if queues.closed {
            drop(queues);
            return refused.iter().for_each(Id::turn_away);
        }
        if lane == Lane::Fresh {
            match queues.fresh.pop() {
                Some((_, next)) => next.schedule(),
                None => queues.offers -= 1,
            }
        }
        let Some(request) = refused else {
            if lane == Lane::Deferred {
                queues.pause = Span::ZERO;
                queues.offer_deferred();
            }
            return;
        };
        // To the back, because one listener here can serve several of rdma_cm's, and only one of
        // those may be full.
        let queued = queues.deferred.push(request);
        if lane == Lane::Deferred && queues.refusals < queues.deferred.len() / PAUSES_PER_ROUND {
            queues.refusals += 1;
            queues.offer_deferred();
        } else if lane == Lane::Deferred || !queues.is_reoffering {
            (queues.is_reoffering, queues.refusals) = (true, 0);
            queues.pause = (queues.pause * 2).clamp(MIN_PAUSE, MAX_PAUSE);
            Timer::arm(self, &self.id.adapter.shared.timers, queues.pause);
        }
        drop(queues);
        Self::forget_if_unqueued(queued);
    }

    fn reoffer(this: Arc<Self>) {
        this.queues.lock().offer_deferred();
    }

    /// Waits for running handlers, and rejects the requests that the consumer has not taken.
    pub(crate) fn close(self: &Arc<Self>) {
        let mut queues = self.queues.lock();
        queues.closed = true;
        Timer::cancel(self);
        let waiting = [
            core::mem::take(&mut queues.deferred),
            core::mem::take(&mut queues.fresh),
        ];
        while queues.running > 0 {
            self.id.adapter.handler_returned.wait(&mut queues);
        }
        drop(queues);
        for mut queue in waiting {
            while let Some((_, request)) = queue.pop() {
                request.turn_away();
                kernel::task::might_sleep();
            }
        }
    }
}

impl Queues {
    fn offer_deferred(&mut self) {
        match self.deferred.pop() {
            Some((_, request)) => request.schedule(),
            None => self.is_reoffering = false,
        }
    }
}
