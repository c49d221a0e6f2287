// SPDX-License-Identifier: GPL-2.0

//! What each network namespace has of its own.

use crate::{
    answers::Answers,
    entry::manager,
    id::Id,
    neighbours::Neighbours,
    ports::Ports,
    select::Hints,
    slab::{self, Slab},
};
use core::net::IpAddr;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Relaxed},
        new_mutex, new_spinlock_irq, Arc, Mutex, SpinLockIrq,
    },
    workqueue::{impl_has_work, new_work, Work, WorkItem},
};
use rdma::{
    cma::resolver::AddrQuestion,
    net::{notifier::Observer, Net, NetDevice, PerNet, PerNetKey},
};

#[pin_data]
pub(crate) struct Namespace {
    /// Every id, from its creation to its destruction. This is the reference that consumers use.
    #[pin]
    pub(crate) ids: Mutex<Slab<Arc<Id>>>,
    #[pin]
    pub(crate) ports: Mutex<Ports>,
    #[pin]
    pub(crate) hints: Mutex<Hints>,
    #[pin]
    pub(crate) answers: Answers<AddrQuestion>,
    /// Advances whenever a neighbour changes.
    pub(crate) neighbour_generation: Atomic<u32>,
    #[pin]
    pub(crate) neighbours: SpinLockIrq<Neighbours>,
    /// Tells ids that their next hop has moved, since the notifier cannot take their locks.
    #[pin]
    sweep: Work<Self>,
    /// The place in `Manager::namespaces`.
    number: Atomic<u32>,
}

impl Namespace {
    pub(crate) fn of(net: &Net) -> Result<Arc<Self>> {
        Self::key().get(net).ok_or(ENODEV)
    }

    pub(crate) fn all() -> impl Iterator<Item = Arc<Self>> {
        slab::walk(|from| manager().namespaces.lock().first_from(from))
    }

    fn of_netdev(netdev: &NetDevice) -> Option<Arc<Self>> {
        Self::of(netdev.namespace().as_deref()?).ok()
    }

    fn each_id(&self) -> impl Iterator<Item = Arc<Id>> + '_ {
        slab::walk(|from| self.ids.lock().first_from(from))
    }
}

impl PerNet for Namespace {
    fn key() -> &'static PerNetKey<Self> {
        static KEY: PerNetKey<Namespace> = PerNetKey::new();
        &KEY
    }

    fn create() -> Result<Arc<Self>> {
        let this = Arc::pin_init(
            pin_init!(Self {
                ids <- new_mutex!(Slab::new(), "rdma_cm::Namespace::ids"),
                ports <- new_mutex!(Ports::new(), "rdma_cm::Namespace::ports"),
                hints <- new_mutex!(Hints::new(), "rdma_cm::Namespace::hints"),
                answers <- Answers::new(),
                neighbour_generation: Atomic::new(0),
                neighbours <- new_spinlock_irq!(Neighbours::new(), "rdma_cm::Namespace::neighbours"),
                sweep <- new_work!("rdma_cm::Namespace::sweep"),
                number: Atomic::new(0),
            }),
            GFP_KERNEL,
        )?;
        this.number
            .store(manager().namespaces.lock().insert(this.clone())?, Relaxed);
        Ok(this)
    }

    fn retire(this: &Arc<Self>) {
        this.neighbours.lock().replace_idle(None);
        manager()
            .namespaces
            .lock()
            .remove(this.number.load(Relaxed));
    }
}

impl Observer for Namespace {
    fn bond_failed_over(bond: &NetDevice, address: &[u8]) {
        if let Some(this) = Self::of_netdev(bond) {
            this.each_id()
                .for_each(|id| id.link_address_is(bond.index(), address));
        }
    }

    fn neighbour_updated(netdev: &NetDevice, ip: IpAddr, address: Option<&[u8]>) {
        let Some(this) = Self::of_netdev(netdev) else {
            return;
        };
        this.neighbour_generation.fetch_add(1, Full);
        let Some(Ok(mac)) = address.map(TryInto::try_into) else {
            return;
        };
        if this.neighbours.lock().update(netdev.index(), ip, mac) {
            // If it is queued already, it has yet to start.
            manager()
                .queue
                .dispatch(|queue| queue.enqueue(this).is_ok());
        }
    }
}

impl_has_work! {
    impl HasWork<Self> for Namespace { self.sweep }
}

impl WorkItem for Namespace {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        manager().queue.started();
        this.each_id().for_each(|id| id.check_next_hop());
    }
}
