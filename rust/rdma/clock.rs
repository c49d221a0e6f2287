// SPDX-License-Identifier: GPL-2.0

//! The clock that the rules in `proto` are given.

use proto::time::Instant;

/// The monotonic time. Callable in any context.
#[inline]
pub fn now() -> Instant {
    // SAFETY: `ktime_get` has no requirements.
    Instant::from_nanos(unsafe { kernel::bindings::ktime_get() } as u64)
}
