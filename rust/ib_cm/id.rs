// SPDX-License-Identifier: GPL-2.0

//! An id, from its creation to its destruction.

mod calls;
mod deliver;
mod drive;
mod hear;
mod listen;
mod mailbox;
mod talk;

pub(crate) use calls::Paths;
pub(crate) use hear::Unheard;
pub(crate) use talk::{Sender, Talk};

use crate::{
    adapter::Adapter,
    index::Conflict,
    listener::{Lane, Listener},
    report::Count,
    tables::Tables,
};
use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::{Arc, SpinLockIrq, SpinLockIrqGuard},
    workqueue::{impl_has_work, new_work, Work},
};
use mailbox::Mailbox;
use proto::{
    effects::{Effects, Event, Input},
    retry::Awaited,
    CommId, RejectReason, ServiceId,
};
use rdma::{
    clock,
    cm::{Callback, PublicId},
    impl_has_timer,
    mad::ReceivedMad,
    work::Timer,
};

/// What an id is being used for.
pub(crate) enum Role {
    Unused,
    Listening(Arc<Listener>),
    Talking(Talk),
}

pub(crate) struct Inner {
    pub(crate) role: Role,
    /// The reference that the consumer's pointer stands for. It is gone once the id is destroyed.
    owner: Option<Arc<Id>>,
    mailbox: Mailbox,
}

type Locked<'a> = SpinLockIrqGuard<'a, Inner>;

/// The consumer points at `public`, which must therefore come first.
///
/// In its `Arc` this only just fits 512 bytes. The next size of allocation is twice that.
#[pin_data]
#[repr(C)]
pub(crate) struct Id {
    pub(crate) public: PublicId,
    #[pin]
    pub(crate) inner: SpinLockIrq<Inner>,
    /// Empties the mailbox.
    #[pin]
    work: Work<Self>,
    #[pin]
    timer: Timer<Self>,
    pub(crate) adapter: Arc<Adapter>,
}

impl_has_work! { impl HasWork<Self> for Id { self.work } }
impl_has_timer!(Id, timer, Id::expired);

impl Inner {
    fn talk(&mut self) -> Option<&mut Talk> {
        match &mut self.role {
            Role::Talking(talk) => Some(talk),
            _ => None,
        }
    }

    /// Whether the consumer has let go, and the id stays only to finish a disconnect.
    pub(crate) fn is_orphan(&self) -> bool {
        self.owner.is_none()
    }
}

impl Id {
    /// An idle id, which lives until it is destroyed.
    pub(crate) fn new(adapter: Arc<Adapter>, callback: Callback) -> Result<Arc<Self>> {
        let local_id = adapter.new_comm_id();
        let id = Self::allocate(adapter, callback, local_id)?;
        id.inner.lock().owner = Some(id.clone());
        Ok(id)
    }

    fn allocate(adapter: Arc<Adapter>, callback: Callback, local_id: CommId) -> Result<Arc<Self>> {
        let inner = init!(Inner {
            role: Role::Unused,
            owner: None,
            mailbox: Mailbox::default(),
        });
        let id = pin_init!(Self {
            public: PublicId::new(&adapter.device, callback, local_id),
            inner <- new_spinlock_irq!(inner),
            work <- new_work!("ib_cm::Id::work"),
            timer <- Timer::new(),
            adapter,
        });
        Arc::pin_init(id, GFP_KERNEL)
    }

    /// The id of a request that has arrived. Nothing is delivered until it is scheduled.
    pub(crate) fn for_request(
        adapter: &Arc<Adapter>,
        talk: Talk,
        mad: ReceivedMad,
        (service_id, local_id, remote_id): (ServiceId, CommId, CommId),
    ) -> Result<Arc<Self>, Count> {
        let id = Self::allocate(adapter.clone(), Callback::NONE, local_id)
            .map_err(|_| Count::NoMemory)?;
        id.public.show_names(service_id, local_id, remote_id);
        id.public.show(&talk.exchange);
        let mut inner = id.inner.lock();
        let entered = id.enter(&mut adapter.tables.lock(), &talk, local_id);
        inner.role = Role::Talking(talk);
        if let Err(counter) = entered {
            id.retire(inner);
            return Err(counter);
        }
        inner.owner = Some(id.clone());
        inner.mailbox.push(Event::Received, Some(mad));
        drop(inner);
        Ok(id)
    }

    /// Another thread may have admitted a copy of the request since it was looked up. Whatever is
    /// in the way, the sender's next try is judged afresh.
    fn enter(
        self: &Arc<Self>,
        tables: &mut Tables,
        talk: &Talk,
        local_id: CommId,
    ) -> Result<(), Count> {
        if talk.is_remembered(&tables.records) {
            return Err(Count::Unmatched);
        }
        for claim in talk.claims() {
            tables
                .claims
                .insert(claim, self)
                .map_err(|conflict| match conflict {
                    Conflict::HeldBy(_) => Count::Unmatched,
                    Conflict::NoMemory => Count::NoMemory,
                })?;
        }
        tables.enrol(self, local_id).map_err(|error| {
            if error == ENOMEM {
                Count::NoMemory
            } else {
                Count::Unmatched
            }
        })
    }

    /// Tells the peer, waits for a running handler, and ends the id's events. It does not wait for
    /// the network: a DREQ that is owed goes on without the consumer.
    pub(crate) fn destroy(self: &Arc<Self>) {
        if self.stop_listening() {
            self.destroy_locked(self.inner.lock());
        }
    }

    fn destroy_locked(self: &Arc<Self>, mut inner: Locked<'_>) {
        inner.owner = None;
        inner.mailbox.clear();
        let (now, is_delivering) = (clock::now(), inner.mailbox.is_delivering);
        let step = inner.talk().and_then(|talk| {
            let effects = talk.exchange.step(Input::Destroy, now).ok()?;
            let stays = talk.exchange.outlives_consumer();
            talk.is_adopted = talk.is_adopted || (stays && talk.route.port.adopt());
            // The peer may use its QP again, whether or not it has heard our DREQ.
            if let Some(claim) = talk.qpn_claim().filter(|_| stays) {
                self.adapter.tables.lock().claims.remove(claim, self);
            }
            Some((effects, stays && !talk.is_adopted))
        });
        match step {
            Some((mut effects, is_homeless)) => {
                self.commit(inner, &mut effects, None, now);
                if is_homeless {
                    self.adapter.count(Count::Overload);
                    self.detach();
                }
            }
            None => self.retire(inner),
        }
        if is_delivering {
            let mut inner = self.inner.lock();
            while inner.mailbox.is_delivering {
                self.adapter.handler_returned.wait(&mut inner);
            }
        }
    }

    /// Ends a request whose listener has gone before taking it.
    pub(crate) fn turn_away(self: &Arc<Self>) {
        self.adapter.count(Count::RejectedNoListener);
        // A SIDR exchange has no REJ, and is refused by the destroy.
        let _ = self.call(Input::Reject(RejectReason::INVALID_SERVICE_ID));
        self.destroy();
    }

    /// Ends a request that is waiting for room, since its sender has asked anew for the same QP.
    pub(crate) fn yield_if_deferred(self: &Arc<Self>) -> bool {
        let (mut inner, now) = (self.inner.lock(), clock::now());
        let deferred = inner
            .talk()
            .filter(|talk| talk.lane == Some(Lane::Deferred));
        let withdrawn = Input::Rej(RejectReason::TIMEOUT);
        let Some(Ok(effects)) = deferred
            .filter(|talk| talk.exchange.is_unanswered_request())
            .map(|talk| talk.exchange.step(withdrawn, now))
        else {
            return false;
        };
        // A handler that has it just now may yet take it, and must then hear that it is over.
        let event = inner
            .mailbox
            .is_delivering
            .then_some(Event::Unanswered(Awaited::Rep));
        self.commit(inner, &mut Effects { event, ..effects }, None, now);
        true
    }

    /// Drops a request that no consumer holds, with no answer and no record.
    pub(crate) fn forget(self: &Arc<Self>, counter: Count) {
        self.adapter.count(counter);
        self.abandon(self.inner.lock());
    }

    fn abandon(self: &Arc<Self>, mut inner: Locked<'_>) {
        inner.owner = None;
        inner.mailbox.clear();
        self.retire(inner);
    }

    /// Stops at once, because the device is going or has too many orphans.
    pub(crate) fn detach(self: &Arc<Self>) {
        let mut inner = self.inner.lock();
        // A DREQ that has not had its turn gets this one chance, and so needs no timer.
        let now = clock::now();
        if let Some(Ok(mut effects)) = inner.talk().map(|talk| {
            talk.armed = now;
            talk.exchange.step(Input::Granted, now)
        }) {
            self.commit(inner, &mut effects, None, now);
            inner = self.inner.lock();
        }
        match inner.talk().map(|talk| talk.lane) {
            None => {}
            // Nobody else would destroy a request that no consumer has seen.
            Some(Some(_)) if !inner.mailbox.is_delivering => self.abandon(inner),
            Some(_) => self.retire(inner),
        }
    }
}
