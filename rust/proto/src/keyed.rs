// SPDX-License-Identifier: GPL-2.0

//! Ids and digests that depend on a secret, so that a peer cannot guess them from one another.

use crate::CommId;

/// Folds the two halves of a wide product together.
pub(crate) fn mix(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    (product >> 64) as u64 ^ product as u64
}

/// A random secret.
#[derive(Clone, Copy)]
pub struct Key(pub [u64; 4]);

impl Key {
    /// The id for a value of a counter, by a Feistel permutation. The one value that would give
    /// zero gives none.
    pub fn comm_id(&self, counter: u32) -> Option<CommId> {
        let (mut left, mut right) = ((counter >> 16) as u16, counter as u16);
        let [a, b, c, d] = self.0;
        for (key, factor) in [(a, b), (c, d), (b, c), (d, a), (a, c), (b, d)] {
            let scrambled = mix(mix(key ^ u64::from(right), factor | 1), key | 1);
            (left, right) = (right, left ^ scrambled as u16);
        }
        Some(CommId((u32::from(left) << 16) | u32::from(right))).filter(|id| *id != CommId::NONE)
    }

    /// A digest of `seed` and of `bytes`, which come in blocks of 16.
    pub fn digest(&self, seed: u64, bytes: &[u8]) -> u64 {
        let [a, b, c, d] = self.0;
        let mut state = mix(seed ^ a, b | 1);
        let mut rest = bytes;
        while let Some((block, tail)) = rest.split_first_chunk() {
            let block = u128::from_le_bytes(*block);
            state = mix(block as u64 ^ c, (block >> 64) as u64 ^ state ^ d);
            rest = tail;
        }
        state
    }
}
