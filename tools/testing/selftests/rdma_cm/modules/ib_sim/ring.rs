// SPDX-License-Identifier: GPL-2.0

//! A queue of fixed size, as hardware has.

use kernel::prelude::*;

pub(crate) struct Ring<T> {
    slots: KVVec<Option<T>>,
    head: usize,
    len: usize,
}

impl<T> Ring<T> {
    /// Makes a ring of at least one slot. May sleep, and so may dropping it.
    pub(crate) fn new(size: usize) -> Result<Self> {
        let size = size.max(1);
        let mut slots = KVVec::with_capacity(size, GFP_KERNEL)?;
        for _ in 0..size {
            slots.push(None, GFP_KERNEL)?;
        }
        Ok(Self {
            slots,
            head: 0,
            len: 0,
        })
    }

    fn index(&self, position: usize) -> usize {
        let index = self.head + position;
        index.checked_sub(self.slots.len()).unwrap_or(index)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.len == self.slots.len()
    }

    pub(crate) fn push(&mut self, item: T) -> Result {
        if self.is_full() {
            return Err(ENOMEM);
        }
        let tail = self.index(self.len);
        *self.slots.get_mut(tail).ok_or(ENOMEM)? = Some(item);
        self.len += 1;
        Ok(())
    }

    pub(crate) fn front(&self) -> Option<&T> {
        self.slots.get(self.head)?.as_ref()
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        let item = self.slots.get_mut(self.head)?.take()?;
        self.head = self.index(1);
        self.len -= 1;
        Some(item)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        (0..self.len).filter_map(|position| self.slots.get(self.index(position))?.as_ref())
    }
}
