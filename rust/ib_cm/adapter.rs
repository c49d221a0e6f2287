// SPDX-License-Identifier: GPL-2.0

//! A device with ports that carry CM messages, from its arrival to its removal.

use crate::{
    batch::Batch,
    handles::Handles,
    port::{self, Port},
    receive,
    report::Count,
    shared::{Shared, SHARED},
    tables::Tables,
};
use kernel::{
    new_condvar, new_mutex, new_spinlock_irq,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Atomic, Relaxed},
        Arc, CondVar, Mutex, SpinLockIrq,
    },
};
use proto::{keyed::Key, time::Span, CommId};
use rdma::{
    bindings,
    client::{Client, Slot},
    clock, impl_has_timer,
    mad::{self, ReceivedMad},
    work::Timer,
    Device,
};

/// How often old records and idle peers are cleared away, while there are any.
const SWEEP_INTERVAL: Span = Span::from_millis(10_000);

static CLIENT: Slot<Adapter> = Slot::new();

#[pin_data]
pub(crate) struct Adapter {
    pub(crate) shared: Arc<Shared>,
    #[pin]
    pub(crate) tables: SpinLockIrq<Tables>,
    /// Signalled when a handler returns that a destroy may be waiting for.
    #[pin]
    pub(crate) handler_returned: CondVar,
    #[pin]
    sweeper: Timer<Self>,
    /// These refer back to the adapter, until removal drops them.
    #[pin]
    attachments: Mutex<KVec<(mad::Registration<Self>, port::Sysfs)>>,
    ports: KVec<Arc<Port>>,
    pub(crate) batch: Arc<Batch>,
    pub(crate) digest_key: Key,
    id_key: Key,
    id_counter: Atomic<u32>,
    serial: u64,
    pub(crate) device: ARef<Device>,
}

impl_has_timer!(Adapter, sweeper, Adapter::sweep);

impl Adapter {
    pub(crate) fn of(device: &Device) -> Option<Arc<Self>> {
        CLIENT.get(device)
    }

    pub(crate) fn port(&self, number: u32) -> Option<&Arc<Port>> {
        self.ports.iter().find(|port| port.number == number)
    }

    pub(crate) fn count(&self, counter: Count) {
        self.shared.diagnostics.count(counter);
    }

    /// An id that none of the last 2^32 - 2 calls returned.
    pub(crate) fn new_comm_id(&self) -> CommId {
        loop {
            if let Some(id) = self.id_key.comm_id(self.id_counter.fetch_add(1, Relaxed)) {
                return id;
            }
        }
    }

    /// Sees to it that what has just been remembered will be forgotten.
    pub(crate) fn sweep_later(self: &Arc<Self>, tables: &mut Tables) {
        if !tables.closed && !core::mem::replace(&mut tables.sweep_is_due, true) {
            Timer::arm(self, &self.shared.timers, SWEEP_INTERVAL);
        }
    }

    fn sweep(this: Arc<Self>) {
        fn in_batches<K: Default>(mut batch: impl FnMut(K) -> Option<K>) {
            let mut next = Some(K::default());
            while let Some(from) = next {
                next = batch(from);
                kernel::task::might_sleep();
            }
        }

        let now = clock::now();
        this.tables.lock().sweep_is_due = false;
        in_batches(|from| this.tables.lock().records.sweep(from, now));
        for port in &this.ports {
            in_batches(|from| port.peers.lock().sweep(from, now));
        }
        let has_peers = this.ports.iter().any(|port| !port.peers.lock().is_empty());
        let mut tables = this.tables.lock();
        if has_peers || !tables.records.is_empty() {
            this.sweep_later(&mut tables);
        }
    }

    /// Undoes [`Self::attach`], or as much of it as was done. Handlers may still be running.
    fn stop(self: &Arc<Self>) {
        self.shared.adapters.lock().remove(&self.serial);
        self.tables.lock().closed = true;
        self.detach_all();
        for port in &self.ports {
            Handles::close(&port.handles);
        }
        let attachments = core::mem::take(&mut *self.attachments.lock());
        drop(attachments);
        Timer::cancel(self);
        self.batch.flush();
        // Work that is under way may hold a GID entry, which must go before the device does.
        self.shared.flush_own_work();
    }

    /// Ends every id. A DREQ that was waiting for its turn is sent once, as fast as the port allows.
    fn detach_all(&self) {
        for port in &self.ports {
            for id in port.drain_queues() {
                port.agent.wait_for_room();
                id.detach();
                kernel::task::might_sleep();
            }
        }
        let next_id = |from| self.tables.lock().ids.pop_from(from);
        let mut from = CommId::NONE;
        while let Some((name, id)) = next_id(from) {
            from = name;
            id.detach();
            kernel::task::might_sleep();
        }
    }

    fn attach(self: &Arc<Self>) -> Result {
        for port in &self.ports {
            let hardware = self.device.port(port.number).ok_or(ENODEV)?;
            let sysfs = port.show_counters(hardware)?;
            // Room first: an agent that has begun to receive must be dropped by `remove`.
            let mut attachments = self.attachments.lock();
            attachments.reserve(1, GFP_KERNEL)?;
            let agent = mad::Registration::new(hardware, port.agent.clone(), self.clone())?;
            attachments.push((agent, sysfs), GFP_KERNEL)?;
        }
        let node = kernel::rbtree::RBTreeNode::new(self.serial, self.clone(), GFP_KERNEL)?;
        self.shared.adapters.lock().insert(node);
        Ok(())
    }
}

impl Client for Adapter {
    const NAME: &'static CStr = c"cm";

    fn slot() -> &'static Slot<Self> {
        &CLIENT
    }

    fn add(device: &Device) -> Result<Arc<Self>> {
        let mut ports = KVec::new();
        for port in device
            .ports()
            .filter(|port| port.has(bindings::RDMA_CORE_CAP_IB_CM))
        {
            ports.push(Port::new(port.number())?, GFP_KERNEL)?;
        }
        if ports.is_empty() {
            return Err(EOPNOTSUPP);
        }
        let shared = SHARED.get().ok_or(ENODEV)?;
        let serial = shared.next_adapter_serial();
        let (tables, batch) = (Tables::new()?, Batch::new()?);
        let adapter = pin_init!(Self {
            shared,
            tables <- new_spinlock_irq!(tables),
            handler_returned <- new_condvar!(),
            sweeper <- Timer::new(),
            attachments <- new_mutex!(KVec::new()),
            ports,
            batch,
            digest_key: rdma::random::key(),
            id_key: rdma::random::key(),
            id_counter: Atomic::new(0),
            serial,
            device: device.into(),
        });
        let adapter = Arc::pin_init(adapter, GFP_KERNEL)?;
        // It has no ids yet, and other devices' handlers may need the lock that ib_core holds now.
        adapter.attach().inspect_err(|_| adapter.stop())?;
        Ok(adapter)
    }

    /// Consumers have been removed already, so what is left is mostly DREQs that are still owed.
    fn remove(this: &Arc<Self>) {
        this.stop();
        this.shared.handlers.flush();
    }
}

impl mad::Receiver for Adapter {
    fn caught_up(this: &Arc<Self>) {
        this.batch.flush();
    }

    fn receive(this: &Arc<Self>, port_number: u32, mad: ReceivedMad) {
        if let Some(port) = this.port(port_number) {
            receive::from_wire(this, port, mad);
        }
    }
}
