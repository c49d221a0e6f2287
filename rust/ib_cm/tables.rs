// SPDX-License-Identifier: GPL-2.0

//! How a device's messages find their ids.

use crate::{
    id::Id,
    index::{Conflict, Index, Key},
    listener::Listener,
    records::Records,
};
use kernel::{prelude::*, rbtree::RBTree, sync::Arc};
use proto::{report::Owner, CommId, Qpn, ServiceId};

/// A keyed digest of who a peer is: its CA GUID or LID and, on RoCE, its address. So a message
/// from one address cannot touch what another has claimed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Origin(pub(crate) u64);

/// Something of a peer's that only one live exchange may use. It is one word, to compare quickly.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Claim(u64);

impl Claim {
    /// A second request with this id is a duplicate.
    pub(crate) fn id(origin: Origin, id: CommId) -> Self {
        Self::new(origin, 0, id.0)
    }

    /// A second connection to this QP shows that the first is stale.
    pub(crate) fn qpn(origin: Origin, qpn: Qpn) -> Self {
        Self::new(origin, 1, qpn.get())
    }

    /// A second SIDR_REQ with this id is a duplicate.
    pub(crate) fn sidr(origin: Origin, id: CommId) -> Self {
        Self::new(origin, 2, id.0)
    }

    /// Origins are secret and random, so two peers' claims are equal only by a chance of 2^-64.
    /// The odd factor spreads one peer's claims, and makes no two equal.
    fn new(origin: Origin, kind: u64, value: u32) -> Self {
        Self((origin.0 ^ (kind << 32) ^ u64::from(value)).wrapping_mul(crate::SPREAD))
    }
}

impl Key for Claim {
    fn prefix(self) -> u8 {
        self.0.to_be_bytes()[0]
    }
}

impl Key for CommId {
    fn prefix(self) -> u8 {
        self.0.to_be_bytes()[0]
    }
}

pub(crate) struct Listening {
    pub(crate) listener: Arc<Listener>,
    /// How many calls of `ib_destroy_cm_id` it takes to end it.
    pub(crate) sharers: usize,
    /// Whom records of failures name, once that is known.
    pub(crate) owner: Option<Owner>,
}

pub(crate) struct Tables {
    /// Every id that listens or has an exchange.
    pub(crate) ids: Index<CommId>,
    pub(crate) listeners: RBTree<ServiceId, Listening>,
    pub(crate) records: Records,
    pub(crate) claims: Index<Claim>,
    /// The device is going, and takes no more ids.
    pub(crate) closed: bool,
    pub(crate) sweep_is_due: bool,
}

impl Tables {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            ids: Index::new()?,
            listeners: RBTree::new(),
            records: Records::default(),
            claims: Index::new()?,
            closed: false,
            sweep_is_due: false,
        })
    }

    /// Enters an id under a name, which is taken only if the counter has come full circle.
    pub(crate) fn enrol(&mut self, id: &Arc<Id>, name: CommId) -> Result {
        if self.closed {
            return Err(ENODEV);
        }
        self.ids
            .insert(name, id)
            .map_err(|conflict| match conflict {
                Conflict::HeldBy(_) => EEXIST,
                Conflict::NoMemory => ENOMEM,
            })
    }

    /// Enters an id under `name` or, if that is taken, under a new one.
    pub(crate) fn enrol_somewhere(&mut self, id: &Arc<Id>, mut name: CommId) -> Result<CommId> {
        loop {
            match self.enrol(id, name) {
                Err(error) if error == EEXIST => name = id.adapter.new_comm_id(),
                result => return result.map(|()| name),
            }
        }
    }
}
