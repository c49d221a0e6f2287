// SPDX-License-Identifier: GPL-2.0

//! Ids by a key that only one of them may hold. Nothing here sleeps.

use crate::id::Id;
use core::convert::Infallible;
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

/// A key whose values are spread evenly over its range.
pub(crate) trait Key: Ord + Copy {
    /// Its most significant byte.
    fn prefix(self) -> u8;
}

pub(crate) struct Index<K> {
    /// One for each prefix, which spares a search the top eight levels of a single tree.
    trees: KBox<[RBTree<K, Arc<Id>>; 256]>,
    spares: KVec<RBTreeNodeReservation<K, Arc<Id>>>,
}

impl<K: Key> Index<K> {
    pub(crate) fn new() -> Result<Self> {
        let empty = pin_init::init_array_from_fn(|_| RBTree::new());
        Ok(Self {
            trees: KBox::init::<Infallible>(empty, GFP_KERNEL)?,
            spares: KVec::with_capacity(SPARE_NODES, GFP_KERNEL)?,
        })
    }

    pub(crate) fn get(&self, key: K) -> Option<Arc<Id>> {
        self.trees[usize::from(key.prefix())].get(&key).cloned()
    }

    /// The entry with the least key that is at least `least`.
    pub(crate) fn first_from(&self, least: K) -> Option<(K, Arc<Id>)> {
        let mut trees = self.trees[usize::from(least.prefix())..].iter();
        let cursor = trees.find_map(|tree| tree.cursor_lower_bound(&least))?;
        Some((*cursor.current().0, cursor.current().1.clone()))
    }

    pub(crate) fn insert(&mut self, key: K, id: &Arc<Id>) -> Result<(), Conflict> {
        match self.trees[usize::from(key.prefix())].entry(key) {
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
        let held = self.trees[usize::from(key.prefix())].find_mut(&key);
        if let Some(entry) = held.filter(|entry| Arc::ptr_eq(entry.get(), id)) {
            // Where there is no room, the error holds the node and frees it.
            let _ = self
                .spares
                .push_within_capacity(entry.remove_node().into_reservation());
        }
    }

    /// Removes what [`Self::first_from`] finds.
    pub(crate) fn pop_from(&mut self, least: K) -> Option<(K, Arc<Id>)> {
        self.first_from(least)
            .inspect(|(key, id)| self.remove(*key, id))
    }
}
