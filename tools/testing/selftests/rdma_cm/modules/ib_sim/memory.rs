// SPDX-License-Identifier: GPL-2.0

//! DMA by copying. A device with no DMA device of its own is given kernel virtual addresses.

use crate::c;
use core::{ops::Range, ptr};
use kernel::prelude::*;

/// The key of every memory region, each of which spans all memory.
pub(crate) const DMA_KEY: u32 = 0x100;

/// The buffers of a work request.
///
/// # Invariants
///
/// The ranges are memory that the consumer lends to the adapter while this value is in use.
pub(crate) struct Buffers(KVec<Range<usize>>);

impl Buffers {
    /// # Safety
    ///
    /// The entries must describe memory that stays valid until the work request completes.
    pub(crate) unsafe fn new(entries: &[c::ib_sge]) -> Result<Self> {
        let mut ranges = KVec::with_capacity(entries.len(), GFP_ATOMIC)?;
        for entry in entries {
            let start = entry.addr as usize;
            let end = start.checked_add(entry.length as usize).ok_or(EINVAL)?;
            ranges.push(start..end, GFP_ATOMIC)?;
        }
        Ok(Self(ranges))
    }

    pub(crate) fn len(&self) -> usize {
        self.0.iter().map(Range::len).sum()
    }

    /// Returns a copy of the contents.
    pub(crate) fn gather(&self) -> Result<KVec<u8>> {
        let mut bytes = KVec::with_capacity(self.len(), GFP_ATOMIC)?;
        for piece in self.pieces() {
            bytes.extend_from_slice(piece, GFP_ATOMIC)?;
        }
        Ok(bytes)
    }

    pub(crate) fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.0
            .iter()
            .filter(|range| !range.is_empty())
            .map(|range| {
                // SAFETY: By the invariant the range is valid, and its owner leaves it alone.
                unsafe { core::slice::from_raw_parts(range.start as *const u8, range.len()) }
            })
    }

    /// Stores `pieces` one after another, as far as they fit.
    pub(crate) fn scatter<'a>(&self, pieces: impl IntoIterator<Item = &'a [u8]>) {
        let mut ranges = self.0.iter().cloned();
        let mut room = 0..0;
        for mut piece in pieces {
            while !piece.is_empty() {
                if room.is_empty() {
                    let Some(next) = ranges.next() else { return };
                    room = next;
                    continue;
                }
                let (now, later) = piece.split_at(piece.len().min(room.len()));
                // SAFETY: By the invariant `room` is valid, and `now` is no longer than it.
                unsafe { ptr::copy(now.as_ptr(), room.start as *mut u8, now.len()) };
                room.start += now.len();
                piece = later;
            }
        }
    }
}
