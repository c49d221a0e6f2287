// SPDX-License-Identifier: GPL-2.0

//! A module's state, for the callbacks and entry points that are given no pointer to it.

use core::{marker::PhantomData, ops::Deref, ptr};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Relaxed},
        rcu, Arc, ArcBorrow,
    },
};

/// State that work in the background may be using.
pub trait Quiesce: Send + Sync + 'static {
    /// Waits for that work. A queue cannot be destroyed by its own items, so none of them may be
    /// left with the last reference.
    fn quiesce(&self);
}

/// A `static` that holds an `Arc<T>` for a while.
///
/// # Invariants
///
/// The pointer is null, or comes from an `Arc<T>` that lives until an RCU grace period after it
/// is cleared.
pub struct Global<T>(Atomic<*mut c_void>, PhantomData<Arc<T>>);

impl<T: Quiesce> Global<T> {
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
            value,
        })
    }

    /// The value, if one is installed.
    pub fn get(&self) -> Option<Arc<T>> {
        let _rcu = rcu::read_lock();
        let raw = self.0.load(Acquire);
        // SAFETY: By the invariant the `Arc` is live under the read lock.
        (!raw.is_null()).then(|| unsafe { ArcBorrow::from_raw(raw.cast::<T>()) }.into())
    }

    /// The value, for the price of one load.
    ///
    /// # Safety
    ///
    /// A value must be installed, and stay so for as long as the result is used.
    #[inline]
    pub unsafe fn get_unchecked(&self) -> &T {
        // SAFETY: The caller vouches that it is installed, so by the invariant it is live.
        unsafe { &*self.0.load(Relaxed).cast::<T>() }
    }
}

/// Keeps a value in a [`Global`]. Make it before anything that calls into the module, and drop it
/// after.
pub struct Installed<T: Quiesce> {
    global: &'static Global<T>,
    value: Arc<T>,
}

impl<T: Quiesce> Deref for Installed<T> {
    type Target = Arc<T>;

    fn deref(&self) -> &Arc<T> {
        &self.value
    }
}

impl<T: Quiesce> Drop for Installed<T> {
    fn drop(&mut self) {
        self.value.quiesce();
        self.global.0.xchg(ptr::null_mut(), Full);
        rcu::synchronize_rcu();
    }
}
