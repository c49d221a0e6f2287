// SPDX-License-Identifier: GPL-2.0

//! Ids by a key that only one of them may hold. Nothing here sleeps.

use crate::id::Id;
use kernel::{
    prelude::*,
    rbtree::{Entry, RBTree, RBTreeNodeReservation},
    sync::Arc,
};

/// How many emptied nodes are kept. Using one again costs a tenth of freeing and allocating.
const SPARE_NODES: usize = 128;

pub(crate) enum Conflict {
    HeldBy(Arc<Id>),
    NoMemory,
}

pub(crate) struct Index<K> {
    tree: RBTree<K, Arc<Id>>,
    spares: KVec<RBTreeNodeReservation<K, Arc<Id>>>,
}

impl<K: Ord + Copy> Index<K> {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            tree: RBTree::new(),
            spares: KVec::with_capacity(SPARE_NODES, GFP_KERNEL)?,
        })
    }

    pub(crate) fn get(&self, key: K) -> Option<Arc<Id>> {
        self.tree.get(&key).cloned()
    }

    /// The entry with the least key that is at least `least`.
    pub(crate) fn first_from(&self, least: K) -> Option<(K, Arc<Id>)> {
        let cursor = self.tree.cursor_lower_bound(&least)?;
        Some((*cursor.current().0, cursor.current().1.clone()))
    }

    pub(crate) fn insert(&mut self, key: K, id: &Arc<Id>) -> Result<(), Conflict> {
        match self.tree.entry(key) {
            Entry::Occupied(entry) => Err(Conflict::HeldBy(entry.get().clone())),
            Entry::Vacant(entry) => {
                let spare = self.spares.pop();
                let node = spare.or_else(|| RBTreeNodeReservation::new(crate::atomic()).ok());
                entry.insert(id.clone(), node.ok_or(Conflict::NoMemory)?);
                Ok(())
            }
        }
    }

    /// Frees a key, if `id` holds it.
    pub(crate) fn remove(&mut self, key: K, id: &Arc<Id>) {
        let held = self.tree.find_mut(&key);
        if let Some(entry) = held.filter(|entry| Arc::ptr_eq(entry.get(), id)) {
            // Where there is no room, the error holds the node and frees it.
            let _ = self
                .spares
                .push_within_capacity(entry.remove_node().into_reservation());
        }
    }

    pub(crate) fn pop_first(&mut self) -> Option<Arc<Id>> {
        crate::fifo::pop_first(&mut self.tree).map(|(_, id)| id)
    }
}
