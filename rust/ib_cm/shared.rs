// SPDX-License-Identifier: GPL-2.0

//! What all devices share.

use crate::{
    adapter::Adapter,
    report::{Cause, Count},
};
use kernel::{
    new_spinlock_irq,
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, SpinLockIrq,
    },
};
use rdma::{
    bindings::{WQ_HIGHPRI, WQ_PERCPU, WQ_UNBOUND},
    diagnostics::Diagnostics,
    global::{Global, Quiesce},
    work::{Dispatcher, OwnedQueue},
};

/// How many peers' addresses may be resolved at once.
const MAX_RESOLVERS: i32 = 256;

pub(crate) static SHARED: Global<Shared> = Global::new();

#[pin_data]
pub(crate) struct Shared {
    pub(crate) handlers: Dispatcher,
    /// Its priority gives it workers of its own, so a retry never waits behind a burst of handlers.
    pub(crate) timers: OwnedQueue,
    pub(crate) resolvers: OwnedQueue,
    pub(crate) diagnostics: Arc<Diagnostics<Cause, Count>>,
    /// By order of arrival. Only diagnostics look here, so no connection waits for this lock.
    #[pin]
    pub(crate) adapters: SpinLockIrq<RBTree<u64, Arc<Adapter>>>,
    adapter_serial: Atomic<u64>,
    service_serial: Atomic<u64>,
}

impl Shared {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let shared = try_pin_init!(Self {
            handlers: Dispatcher::new([c"ib_cm", c"ib_cm_burst"], 0)?,
            timers: OwnedQueue::new(c"ib_cm_timer", WQ_PERCPU | WQ_HIGHPRI, 0)?,
            resolvers: OwnedQueue::new(c"ib_cm_resolve", WQ_UNBOUND, MAX_RESOLVERS)?,
            diagnostics: Diagnostics::new()?,
            adapters <- new_spinlock_irq!(RBTree::new()),
            adapter_serial: Atomic::new(0),
            service_serial: Atomic::new(0),
        });
        Arc::pin_init(shared, GFP_KERNEL)
    }

    /// Waits for the work that is queued now, other than handlers. It may schedule more of those.
    pub(crate) fn flush_own_work(&self) {
        self.resolvers.flush();
        self.timers.flush();
    }

    pub(crate) fn next_adapter_serial(&self) -> u64 {
        self.adapter_serial.fetch_add(1, Relaxed)
    }

    pub(crate) fn next_service_serial(&self) -> u64 {
        self.service_serial.fetch_add(1, Relaxed)
    }
}

impl Quiesce for Shared {
    fn quiesce(&self) {
        self.flush_own_work();
        self.handlers.flush();
    }
}
