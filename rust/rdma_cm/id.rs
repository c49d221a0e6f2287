// SPDX-License-Identifier: GPL-2.0

//! An id: its parts, its creation and its end. What it does in between is in the submodules.

mod bind;
mod connect;
mod events;
mod infiniband;
mod iwarp;
mod listen;
mod multicast;
mod options;
mod qp;
mod report;
mod request;
mod resolve;
mod route;
mod state;

pub(crate) use route::PathQuestion;

use crate::{
    adapter::{Adapter, Attachment},
    explain::{Cause, Fault},
    namespace::Namespace,
    neighbours::Watch,
    ports::Lease,
    select::{Choice, Eligible},
};

use kernel::{prelude::*, sync::Arc};
use proto::{
    cma::{Addr, QKeySlot},
    time::Instant,
};
use rdma::{
    bindings,
    cma::{
        event::Event,
        ib,
        id::{CmId, Consumer, Creator, HandlerGuard, Nesting},
        iw,
    },
    net::Net,
    trace::rdma_cma as trace,
};
use state::{Listener, Phase, Progress, Role, State};

/// The id one layer down. Dropping it waits for its handler, so no lock may be held then.
enum Transport {
    Ib(ib::CmId<Id>),
    IbListen(ib::Listen),
    Iw(Arc<iw::CmId<Id>>),
}

/// The part of an id that changes.
pub(crate) struct Inner {
    state: State,
    options: options::Options,
    pending: events::Pending,
    role: Role,
    /// The place in `Namespace::ids`.
    number: u32,
    /// Only a datagram id has one.
    qkey: Option<QKeySlot>,
    lease: Option<Lease>,
    attachment: Option<Attachment>,
    transport: Option<Transport>,
    next_hop: Option<Watch>,
    groups: Option<KBox<multicast::Groups>>,
}

// Any more, and a connection's id would take a 2 KiB allocation in place of a 1 KiB one.
kernel::static_assert!(size_of::<Inner>() <= 120);

type Locked<'a> = rdma::cma::id::Locked<'a, Inner>;

/// One endpoint: a listener, a connection, a SIDR exchange or a member of multicast groups.
#[pin_data]
#[repr(C)]
pub(crate) struct Id {
    #[pin]
    pub(crate) shared: CmId<Inner>,
    namespace: Arc<Namespace>,
    created: Instant,
}

impl Inner {
    fn attachment(&self) -> Result<&Attachment> {
        self.attachment.as_ref().ok_or(EINVAL)
    }

    fn ib(&self) -> Result<&ib::CmId<Id>> {
        match &self.transport {
            Some(Transport::Ib(transport)) => Ok(transport),
            _ => Err(EINVAL),
        }
    }

    fn iw(&self) -> Option<Arc<iw::CmId<Id>>> {
        match &self.transport {
            Some(Transport::Iw(transport)) => Some(transport.clone()),
            _ => None,
        }
    }

    fn wrong_state(&self) -> Fault {
        Cause::WrongState(self.state.name()).with(EINVAL)
    }
}

/// Changes state, and returns the former one.
fn enter(inner: &mut Locked<'_>, state: State) -> State {
    inner.show_state(state.public());
    core::mem::replace(&mut inner.state, state)
}

/// Enters a state that has no events. The former one must be wound up once no lock is held.
fn silence(inner: &mut Locked<'_>, state: State) -> Option<State> {
    match enter(inner, state) {
        State::Resolving(_, Progress::Query(query)) => {
            query.cancel();
            None
        }
        former => Some(former),
    }
}

/// An id that has had its last event, and has yet to let go of what it holds.
#[must_use]
struct Doomed<'a> {
    id: &'a Arc<Id>,
    former: Option<State>,
    transport: Option<Transport>,
}

impl Doomed<'_> {
    /// No lock of the id may be held.
    fn finish(self) {
        let Self {
            id,
            former,
            transport,
        } = self;
        match former {
            Some(State::Listening(listener)) => id.stop_listening(listener),
            other => drop(other),
        }
        drop(transport);

        let mut inner = id.shared.lock();
        let (groups, attachment) = (inner.groups.take(), inner.attachment.take());
        (inner.next_hop, inner.lease) = (None, None);
        inner.detach();
        let number = inner.number;
        drop(inner);
        // The device must stay until its groups are left.
        drop(groups);
        drop(attachment);
        id.namespace.ids.lock().remove(number);
    }
}

impl Id {
    pub(crate) fn new(
        net: &Net,
        consumer: Consumer,
        creator: Creator<'_, Inner>,
        space: u32,
        qp_type: bindings::ib_qp_type,
    ) -> Result<Arc<Self>> {
        let namespace = Namespace::of(net)?;
        let inner = Inner {
            state: State::Idle,
            options: Default::default(),
            pending: Default::default(),
            role: Role::Active,
            number: 0,
            qkey: (qp_type == bindings::IB_QPT_UD).then(QKeySlot::default),
            lease: None,
            attachment: None,
            transport: None,
            next_hop: None,
            groups: None,
        };
        Arc::pin_init(
            pin_init!(Self {
                shared <- CmId::new::<Self>(net, consumer, creator, space, qp_type, inner),
                namespace,
                created: rdma::clock::now(),
            }),
            GFP_KERNEL,
        )
    }

    /// Keeps the id alive until it is destroyed. This is a step apart from [`Self::new`], which may
    /// run under another id's lock.
    pub(crate) fn register(self: Arc<Self>) -> Result<Arc<Self>> {
        let mut inner = self.shared.lock();
        inner.number = self.namespace.ids.lock().insert(self.clone())?;
        drop(inner);
        Ok(self)
    }

    fn eligible(&self, inner: &Inner) -> Eligible<'_> {
        Eligible {
            net: self.shared.net(),
            node_type: inner.options.node_type,
        }
    }

    /// Puts the id on the port that was chosen for `source`. A failure changes nothing.
    fn attach(self: &Arc<Self>, inner: &mut Locked<'_>, choice: Choice, source: &Addr) -> Result {
        inner.attachment = Some(choice.adapter.attach(self, choice.port)?);
        inner.set_source(source);
        inner.attach(&choice.adapter.device, choice.port, choice.gid);
        trace::id_attach(self.shared.traced(), &choice.adapter.device);
        Ok(())
    }

    /// Takes the lock under which the consumer's handler runs. No lock of the id may be held.
    pub(crate) fn lock_handler(&self) -> HandlerGuard<'_> {
        let nesting = match cfg!(CONFIG_LOCKDEP) && self.shared.lock().role == Role::Listener {
            true => Nesting::Listener,
            false => Nesting::Outermost,
        };
        self.shared.lock_handler(nesting)
    }

    pub(crate) fn destroy(self: &Arc<Self>) {
        let is_unused = || matches!(self.shared.lock().state, State::Idle | State::Bound);
        self.destroy_under(match cfg!(CONFIG_LOCKDEP) && is_unused() {
            true => self.shared.lock_handler(Nesting::Innermost),
            false => self.lock_handler(),
        });
    }

    fn destroy_under(self: &Arc<Self>, handler: HandlerGuard<'_>) {
        if let Some(doomed) = self.doom(handler) {
            doomed.finish();
        }
    }

    /// Ends the id's events, unless another thread has.
    fn doom(self: &Arc<Self>, _handler: HandlerGuard<'_>) -> Option<Doomed<'_>> {
        let mut inner = self.shared.lock();
        match inner.state {
            State::Destroyed => return None,
            State::Connection(Phase::Offered) => self.note_refusal(&inner, Cause::Application),
            _ => {}
        }
        trace::id_destroy(self.shared.traced());
        let former = silence(&mut inner, State::Destroyed);
        // A resource dump can reach the transport.
        inner.untrack();
        Some(Doomed {
            id: self,
            former,
            transport: inner.transport.take(),
        })
    }

    /// Tells the consumer that `adapter` is going, if the id is on it.
    pub(crate) fn device_removed(self: &Arc<Self>, adapter: &Arc<Adapter>) {
        let handler = self.lock_handler();
        let mut inner = self.shared.lock();
        let attached = inner
            .attachment()
            .is_ok_and(|at| Arc::ptr_eq(&at.adapter, adapter));
        if !attached || matches!(inner.state, State::Destroyed) {
            return;
        }
        if matches!(inner.state, State::Listening(Listener::Hidden(..))) {
            drop(inner);
            return self.destroy_under(handler);
        }
        let former = silence(&mut inner, State::Removed);
        drop(inner);
        match handler.deliver(Event::new(bindings::RDMA_CM_EVENT_DEVICE_REMOVAL, 0)) {
            Ok(()) => drop(handler),
            Err(_) => self.destroy_under(handler),
        }
        drop(former);
    }
}
