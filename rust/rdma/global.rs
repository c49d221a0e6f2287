// SPDX-License-Identifier: GPL-2.0

//! A module's state, for the callbacks and entry points that are given no pointer to it.

use core::{marker::PhantomData, ptr};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full},
        rcu, Arc, ArcBorrow,
    },
};

/// A `static` that holds an `Arc<T>` for a while.
///
/// # Invariants
///
/// The pointer is null, or comes from an `Arc<T>` that lives until an RCU grace period after it
/// is cleared.
pub struct Global<T>(Atomic<*mut c_void>, PhantomData<Arc<T>>);

impl<T: Send + Sync + 'static> Global<T> {
    /// An empty one.
    #[expect(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self(Atomic::new(ptr::null_mut()), PhantomData)
    }

    /// Holds `value` until the result is dropped.
    pub fn install(&'static self, value: Arc<T>) -> Result<Installed<T>> {
        let raw = Arc::as_ptr(&value).cast_mut().cast();
        self.0
            .cmpxchg(ptr::null_mut(), raw, Full)
            .map_err(|_| EBUSY)?;
        Ok(Installed {
            global: self,
            _value: value,
        })
    }

    /// The value, if one is installed.
    pub fn get(&self) -> Option<Arc<T>> {
        let _rcu = rcu::read_lock();
        let raw = self.0.load(Acquire);
        // SAFETY: By the invariant the `Arc` is live under the read lock.
        (!raw.is_null()).then(|| unsafe { ArcBorrow::from_raw(raw.cast::<T>()) }.into())
    }
}

/// Keeps a value in a [`Global`].
pub struct Installed<T: 'static> {
    global: &'static Global<T>,
    _value: Arc<T>,
}

impl<T> Drop for Installed<T> {
    fn drop(&mut self) {
        self.global.0.xchg(ptr::null_mut(), Full);
        rcu::synchronize_rcu();
    }
}
