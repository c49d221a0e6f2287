// SPDX-License-Identifier: GPL-2.0

//! How a device's messages find their ids.

use crate::{id::Id, listener::Listener, records::Records};
use kernel::{
    prelude::*,
    rbtree::{Entry, RBTree, RBTreeNodeReservation},
    sync::Arc,
};
use proto::{report::Owner, CommId, Qpn, ServiceId};

/// A keyed digest of who a peer is: its CA GUID or LID and, on RoCE, its address. So a message
/// from one address cannot touch what another has claimed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Origin(pub(crate) u64);

/// Something of a peer's that only one live exchange may use.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Claim {
    /// A second request with this id is a duplicate.
    Id(Origin, CommId),
    /// A second connection to this QP shows that the first is stale.
    Qpn(Origin, Qpn),
    /// A second SIDR_REQ with this id is a duplicate.
    Sidr(Origin, CommId),
}

pub(crate) enum Conflict {
    HeldBy(Arc<Id>),
    NoMemory,
}

pub(crate) struct Listening {
    pub(crate) listener: Arc<Listener>,
    /// How many calls of `ib_destroy_cm_id` it takes to end it.
    pub(crate) sharers: usize,
    /// Whom records of failures name, once that is known.
    pub(crate) owner: Option<Owner>,
}

#[derive(Default)]
pub(crate) struct Tables {
    /// Every id that listens or has an exchange.
    pub(crate) ids: RBTree<CommId, Arc<Id>>,
    pub(crate) listeners: RBTree<ServiceId, Listening>,
    pub(crate) records: Records,
    claims: RBTree<Claim, Arc<Id>>,
    /// The device is going, and takes no more ids.
    pub(crate) closed: bool,
    pub(crate) sweep_is_due: bool,
}

impl Tables {
    /// Enters an id under a name, which is taken only if the counter has come full circle.
    pub(crate) fn enrol(&mut self, id: &Arc<Id>, name: CommId) -> Result {
        if self.closed {
            return Err(ENODEV);
        }
        let Entry::Vacant(entry) = self.ids.entry(name) else {
            return Err(EEXIST);
        };
        entry.insert(id.clone(), RBTreeNodeReservation::new(crate::atomic())?);
        Ok(())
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

    /// Takes an id out, if it is the one under that name.
    pub(crate) fn withdraw(&mut self, name: CommId, id: &Arc<Id>) {
        remove_if_held(&mut self.ids, name, id);
    }

    pub(crate) fn holder(&self, claim: Claim) -> Option<Arc<Id>> {
        self.claims.get(&claim).cloned()
    }

    pub(crate) fn claim(&mut self, claim: Claim, id: &Arc<Id>) -> Result<(), Conflict> {
        match self.claims.entry(claim) {
            Entry::Occupied(entry) => Err(Conflict::HeldBy(entry.get().clone())),
            Entry::Vacant(entry) => {
                let node =
                    RBTreeNodeReservation::new(crate::atomic()).map_err(|_| Conflict::NoMemory)?;
                entry.insert(id.clone(), node);
                Ok(())
            }
        }
    }

    /// Gives a claim up, if `id` holds it.
    pub(crate) fn release(&mut self, claim: Claim, id: &Arc<Id>) {
        remove_if_held(&mut self.claims, claim, id);
    }
}

fn remove_if_held<K: Ord>(tree: &mut RBTree<K, Arc<Id>>, key: K, id: &Arc<Id>) {
    if let Some(entry) = tree
        .find_mut(&key)
        .filter(|entry| Arc::ptr_eq(entry.get(), id))
    {
        entry.remove();
    }
}
