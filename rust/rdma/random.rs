// SPDX-License-Identifier: GPL-2.0

//! Secrets.

use proto::keyed::Key;

/// A fresh key.
pub fn key() -> Key {
    // SAFETY: `get_random_u64` has no requirements.
    Key(core::array::from_fn(|_| unsafe {
        kernel::bindings::get_random_u64()
    }))
}
