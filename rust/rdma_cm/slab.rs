// SPDX-License-Identifier: GPL-2.0

//! A set whose members are numbered, and come and go in constant time.

use kernel::prelude::*;

enum Slot<T> {
    Used(T),
    /// Leads to the next free slot.
    Free(Option<u32>),
}

pub(crate) struct Slab<T> {
    slots: KVVec<Slot<T>>,
    free: Option<u32>,
    used: u32,
}

impl<T: Clone> Slab<T> {
    /// An empty slab keeps its memory only up to this size.
    const KEPT_SLOTS: usize = 256;

    pub(crate) const fn new() -> Self {
        Self {
            slots: KVVec::new(),
            free: None,
            used: 0,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.used == 0
    }

    pub(crate) fn insert(&mut self, value: T) -> Result<u32> {
        let number = match self.free {
            Some(number) => {
                let slot = self.slots.get_mut(number as usize).ok_or(EINVAL)?;
                if let Slot::Free(next) = core::mem::replace(slot, Slot::Used(value)) {
                    self.free = next;
                }
                number
            }
            None => {
                let number = self.slots.len().try_into()?;
                self.slots.push(Slot::Used(value), GFP_KERNEL)?;
                number
            }
        };
        self.used += 1;
        Ok(number)
    }

    pub(crate) fn remove(&mut self, number: u32) {
        let Some(slot @ Slot::Used(_)) = self.slots.get_mut(number as usize) else {
            return;
        };
        *slot = Slot::Free(self.free.replace(number));
        self.used -= 1;
        if self.is_empty() && self.slots.len() > Self::KEPT_SLOTS {
            *self = Self::new();
        }
    }

    /// The member with the lowest number that is at least `from`.
    pub(crate) fn first_from(&self, from: u32) -> Option<(u32, T)> {
        (from..=u32::MAX)
            .zip(self.slots.get(from as usize..)?)
            .find_map(|(number, slot)| match slot {
                Slot::Used(value) => Some((number, value.clone())),
                Slot::Free(_) => None,
            })
    }
}

/// Visits the members that `first_from` finds, so that no lock need be held between them.
pub(crate) fn walk<T>(
    mut first_from: impl FnMut(u32) -> Option<(u32, T)>,
) -> impl Iterator<Item = T> {
    let mut from = Some(0);
    core::iter::from_fn(move || {
        let (number, value) = first_from(from?)?;
        from = number.checked_add(1);
        Some(value)
    })
}
