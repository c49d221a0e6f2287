// SPDX-License-Identifier: GPL-2.0

//! A port that carries CM messages.

use crate::{handles::Handles, id::Id, resolver::Resolver, window::Peers};
use core::{iter::from_fn, ops::RangeInclusive};
use kernel::{
    new_spinlock, new_spinlock_irq,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, SpinLock, SpinLockIrq,
    },
};
use proto::{effects::Occasion, message::Kind, Gid};
use rdma::{
    bindings, device,
    mad::{AddressHandle, Agent, AhAttr, SendBuffer},
    port_counters::{self, Counters},
    work::OwnedQueue,
};

/// How many destroyed ids may stay to finish with their peers.
const MAX_ORPHANS: u32 = 65536;
const DEFAULT_PENDING_LIMIT: u32 = 16384;
const PENDING_LIMITS: RangeInclusive<u32> = 1..=1 << 20;

/// The directories of counters in sysfs.
#[derive(Clone, Copy)]
pub(crate) enum Group {
    Sent,
    Retries,
    Received,
    Duplicates,
}

const GROUPS: [&CStr; 4] = [
    c"cm_tx_msgs",
    c"cm_tx_retries",
    c"cm_rx_msgs",
    c"cm_rx_duplicates",
];
/// In the order of [`Kind`].
const FILES: [&CStr; Kind::ALL.len()] = [
    c"req",
    c"mra",
    c"rej",
    c"rep",
    c"rtu",
    c"dreq",
    c"drep",
    c"sidr_req",
    c"sidr_rep",
    c"lap",
    c"apr",
];

pub(crate) type Sysfs = port_counters::Registration<{ GROUPS.len() }, { FILES.len() }>;

pub(crate) enum Way {
    Handle(Arc<AddressHandle>),
    Address(AhAttr),
}

#[pin_data]
pub(crate) struct Port {
    pub(crate) number: u32,
    pub(crate) agent: Arc<Agent>,
    pub(crate) handles: Arc<Handles>,
    #[pin]
    pub(crate) peers: SpinLockIrq<Peers>,
    #[pin]
    pub(crate) resolver: SpinLock<Resolver>,
    counters: Arc<Counters<{ GROUPS.len() }, { FILES.len() }>>,
    orphans: Atomic<u32>,
    early_retry: Atomic<u32>,
    pending_limit: Atomic<u32>,
}

impl Port {
    pub(crate) fn new(number: u32) -> Result<Arc<Self>> {
        let zeros = GROUPS.map(|_| FILES.map(|_| Atomic::new(0)));
        let port = try_pin_init!(Self {
            number,
            agent: Agent::new()?,
            handles: Handles::new()?,
            peers <- new_spinlock_irq!(Peers::default()),
            resolver <- new_spinlock!(Resolver::new()?),
            counters: Arc::new(zeros, GFP_KERNEL)?,
            orphans: Atomic::new(0),
            early_retry: Atomic::new(1),
            pending_limit: Atomic::new(DEFAULT_PENDING_LIMIT),
        });
        Arc::pin_init(port, GFP_KERNEL)
    }

    pub(crate) fn show_counters(&self, port: device::Port<'_>) -> Result<Sysfs> {
        Sysfs::new(port, GROUPS, FILES, self.counters.clone())
    }

    /// The handle for an address, or else a copy of the address to make one from without a lock.
    pub(crate) fn way_to(&self, address: &AhAttr) -> Way {
        (self.handles.find(address)).map_or_else(|| Way::Address(address.clone()), Way::Handle)
    }

    /// Sends a MAD once. No spinlock may be held.
    pub(crate) fn send(
        &self,
        buffer: Result<SendBuffer<'_>>,
        way: Way,
        timers: &OwnedQueue,
    ) -> Result {
        let buffer = buffer?;
        buffer.send(match way {
            Way::Handle(handle) => handle,
            Way::Address(address) => self.handles.create(&self.agent, address, timers)?,
        })
    }

    pub(crate) fn count(&self, group: Group, kind: Kind) {
        if let Some(counter) = self
            .counters
            .get(group as usize)
            .and_then(|it| it.get(kind as usize))
        {
            counter.add(1, Relaxed);
        }
    }

    pub(crate) fn count_sent(&self, kind: Kind, occasion: Occasion) {
        self.count(Group::Sent, kind);
        if occasion != Occasion::First {
            self.count(Group::Retries, kind);
        }
        // Scripts have always seen the reply to a duplicate as one retry and two sends.
        if occasion == Occasion::Duplicate {
            self.count(Group::Sent, kind);
        }
    }

    /// Takes charge of a destroyed id until [`Self::disown`], if there is room.
    pub(crate) fn adopt(&self) -> bool {
        let has_room = self.orphans.load(Relaxed) < MAX_ORPHANS;
        self.orphans.add(u32::from(has_room), Relaxed);
        has_room
    }

    pub(crate) fn disown(&self) {
        self.orphans.fetch_sub(1, Relaxed);
    }

    /// Takes the ids that wait for a slot, in the order in which each peer would have got them.
    pub(crate) fn drain_queues(&self) -> impl Iterator<Item = Arc<Id>> + '_ {
        let mut from = Gid::default();
        from_fn(move || {
            let (peer, mut queue) = self.peers.lock().take_queue(from)?;
            from = peer;
            Some(from_fn(move || queue.pop().map(|(_, id)| id)))
        })
        .flatten()
    }

    pub(crate) fn retries_early(&self) -> bool {
        self.early_retry.load(Relaxed) != 0
    }

    /// How many requests one listener may have pending.
    pub(crate) fn pending_limit(&self) -> u32 {
        self.pending_limit.load(Relaxed)
    }

    /// Reads a setting, after changing it if there is a new value.
    pub(crate) fn tune(&self, knob: bindings::ib_cm_knob, new: Option<u32>) -> Result<u32> {
        let (setting, range) = match knob {
            bindings::IB_CM_KNOB_EARLY_RETRY => (&self.early_retry, 0..=1),
            bindings::IB_CM_KNOB_PENDING_LIMIT => (&self.pending_limit, PENDING_LIMITS),
            _ => return Err(EINVAL),
        };
        match new {
            Some(value) if range.contains(&value) => setting.store(value, Relaxed),
            Some(_) => return Err(EINVAL),
            None => {}
        }
        Ok(setting.load(Relaxed))
    }
}
