// SPDX-License-Identifier: GPL-2.0

//! The state of both adapters, and their completion queues.

use crate::{
    c,
    datagram::{Loss, Membership, Record},
    port::Port,
    qp::{Qp, QpId},
    ring::Ring,
};
use kernel::{prelude::*, rbtree::RBTree};

pub(crate) const ADAPTERS: usize = 2;
const RECORDS: usize = 256;

/// The address of a completion queue's `struct ib_cq`.
pub(crate) type CqId = usize;

pub(crate) struct Cq {
    pub(crate) entries: Ring<c::ib_wc>,
    pub(crate) armed: bool,
}

/// A reason for an interrupt.
#[derive(Clone, Copy)]
pub(crate) enum Cause {
    Completion(CqId),
    /// The address of a `struct ib_qp`, and its event.
    QpEvent(usize, c::ib_event_type),
}

impl Cause {
    pub(crate) fn object(self) -> usize {
        let (Self::Completion(object) | Self::QpEvent(object, _)) = self;
        object
    }
}

pub(crate) struct Fabric {
    ports: [Port; ADAPTERS],
    pub(crate) qps: RBTree<QpId, Qp>,
    pub(crate) cqs: RBTree<CqId, Cq>,
    pub(crate) last_qpn: u32,
    pub(crate) memberships: KVec<Membership>,
    pub(crate) causes: KVec<Cause>,
    pub(crate) losses: KVec<Loss>,
    pub(crate) records: Ring<Record>,
    pub(crate) last_record: u64,
}

// SAFETY: The pointers in work completions and attributes are only handed back, never followed.
unsafe impl Send for Fabric {}

impl Fabric {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            ports: core::array::from_fn(Port::new),
            qps: RBTree::new(),
            cqs: RBTree::new(),
            last_qpn: 0xf,
            memberships: KVec::new(),
            causes: KVec::with_capacity(256, GFP_KERNEL)?,
            losses: KVec::new(),
            records: Ring::new(RECORDS)?,
            last_record: 0,
        })
    }

    pub(crate) fn port(&self, adapter: usize) -> &Port {
        &self.ports[adapter % ADAPTERS]
    }

    pub(crate) fn port_mut(&mut self, adapter: usize) -> &mut Port {
        &mut self.ports[adapter % ADAPTERS]
    }

    /// The adapter that answers to `lid`.
    pub(crate) fn route(&self, lid: u32) -> Option<usize> {
        self.ports.iter().position(|port| port.has_lid(lid))
    }

    pub(crate) fn raise(&mut self, cause: Cause) {
        if self.causes.push(cause, GFP_ATOMIC).is_err() {
            pr_err!("lost an interrupt\n");
        }
    }

    pub(crate) fn complete(&mut self, id: CqId, completion: c::ib_wc) {
        let Some(cq) = self.cqs.get_mut(&id) else {
            return;
        };
        if cq.entries.push(completion).is_err() {
            pr_err!("completion queue overrun\n");
        }
        if core::mem::take(&mut cq.armed) {
            self.raise(Cause::Completion(id));
        }
    }
}
