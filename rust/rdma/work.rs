// SPDX-License-Identifier: GPL-2.0

//! Work queues of the module's own, and timers that can be moved and cancelled.
//!
//! C header: `include/linux/workqueue.h`

use crate::bindings;
use core::{marker::PhantomData, ops::Deref, ptr::NonNull};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
    time::msecs_to_jiffies,
    types::Opaque,
    workqueue::Queue,
};
use proto::time::Span;

/// A work queue. Dropping it runs what is queued; no [`Timer`] may still be armed on it.
///
/// # Invariants
///
/// The pointer is a live queue that this value owns.
pub struct OwnedQueue(NonNull<bindings::workqueue_struct>);

// SAFETY: A queue may be used and destroyed from any thread.
unsafe impl Send for OwnedQueue {}
// SAFETY: A queue does its own locking.
unsafe impl Sync for OwnedQueue {}

impl OwnedQueue {
    /// Makes a queue with these `WQ_*` flags, that runs at most `max_active` items at once.
    pub fn new(name: &CStr, flags: u32, max_active: i32) -> Result<Self> {
        // SAFETY: The name is a C string, which is copied.
        let raw = unsafe { bindings::alloc_workqueue(name.as_char_ptr(), flags, max_active) };
        NonNull::new(raw).map(Self).ok_or(ENOMEM)
    }

    /// Waits for the items that are queued now.
    pub fn flush(&self) {
        // SAFETY: By the invariant the queue is live.
        unsafe { bindings::flush_workqueue(self.0.as_ptr()) }
    }
}

impl Deref for OwnedQueue {
    type Target = Queue;

    fn deref(&self) -> &Queue {
        // SAFETY: By the invariant the queue lives as long as `self`.
        unsafe { Queue::from_raw(self.0.as_ptr().cast()) }
    }
}

impl Drop for OwnedQueue {
    fn drop(&mut self) {
        // SAFETY: By the invariant the queue is live and ours.
        unsafe { bindings::destroy_workqueue(self.0.as_ptr()) }
    }
}

/// Runs work that may sleep, on whichever of two queues costs less at the present load.
///
/// An item that is dispatched while it runs may run on both at once.
pub struct Dispatcher {
    /// Uses whichever CPU is free, but wakes a thread for each item.
    spread: OwnedQueue,
    /// Works through a burst on one thread, and starts another only when an item sleeps.
    burst: OwnedQueue,
    /// Items that have been dispatched and have not started.
    waiting: Atomic<u32>,
    /// How many more items count as part of a burst.
    burst_left: Atomic<u32>,
}

impl Dispatcher {
    /// This many waiting items are a burst.
    const BACKLOG: u32 = 3;
    /// A burst's backlog comes and goes, so it is taken to last this many items longer.
    const AFTERMATH: u32 = 64;

    /// Makes the two queues, with these names and further `WQ_*` flags.
    pub fn new([spread, burst]: [&CStr; 2], flags: u32) -> Result<Self> {
        let most = bindings::WQ_MAX_ACTIVE as i32;
        Ok(Self {
            spread: OwnedQueue::new(spread, bindings::WQ_UNBOUND | flags, most)?,
            burst: OwnedQueue::new(burst, bindings::WQ_PERCPU | flags, most)?,
            waiting: Atomic::new(0),
            burst_left: Atomic::new(0),
        })
    }

    /// Picks a queue for `enqueue`, which says whether it has put an item there. That item must
    /// call [`Self::started`].
    pub fn dispatch(&self, enqueue: impl FnOnce(&Queue) -> bool) {
        // A race here only picks the slower queue.
        let burst_left = if self.waiting.fetch_add(1, Relaxed) >= Self::BACKLOG {
            Self::AFTERMATH
        } else {
            self.burst_left.load(Relaxed)
        };
        let mut queue = &self.spread;
        if let Some(left) = burst_left.checked_sub(1) {
            self.burst_left.store(left, Relaxed);
            queue = &self.burst;
        }
        if !enqueue(queue) {
            self.started();
        }
    }

    /// Notes that an item is no longer waiting.
    pub fn started(&self) {
        self.waiting.fetch_sub(1, Relaxed);
    }

    /// Waits for the items that are queued now.
    pub fn flush(&self) {
        self.spread.flush();
        self.burst.flush();
    }
}

/// A type with a [`Timer`] in it. Implement it with [`impl_has_timer!`](crate::impl_has_timer).
///
/// # Safety
///
/// There must be a field of type `Timer<Self>` at `OFFSET`.
pub unsafe trait HasTimer: Send + Sync + Sized + 'static {
    /// Where the timer is.
    const OFFSET: usize;

    /// Runs in process context when the timer expires, never twice at once.
    fn expired(this: Arc<Self>);
}

/// Names the [`Timer`] field of a type, and the function to call with its `Arc` on expiry.
#[macro_export]
macro_rules! impl_has_timer {
    ($type:ty, $field:ident, $expired:path) => {
        // SAFETY: The closure compiles only if the field is a `Timer<Self>`.
        unsafe impl $crate::work::HasTimer for $type {
            const OFFSET: usize = {
                let _: fn(&Self) -> *const $crate::work::Timer<Self> = |it| &raw const it.$field;
                ::core::mem::offset_of!(Self, $field)
            };

            fn expired(this: ::kernel::sync::Arc<Self>) {
                $expired(this)
            }
        }
    };
}

/// A one-shot timer that expires on a work queue. Unlike the `kernel` crate's `DelayedWork`, it
/// can be moved and cancelled, from any context.
///
/// # Invariants
///
/// While the work is pending it owns one reference to the `Arc<T>` that it is in.
#[pin_data]
#[repr(transparent)]
pub struct Timer<T> {
    #[pin]
    raw: Opaque<bindings::delayed_work>,
    _owner: PhantomData<fn(T)>,
}

// SAFETY: The work queue code synchronises every access.
unsafe impl<T> Send for Timer<T> {}
// SAFETY: As above.
unsafe impl<T> Sync for Timer<T> {}

impl<T: HasTimer> Timer<T> {
    /// A timer that is not armed.
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is valid for writing, and pinned.
            raw <- Opaque::ffi_init(|slot| unsafe {
                bindings::INIT_DELAYED_WORK(slot, Some(Self::run))
            }),
            _owner: PhantomData,
        })
    }

    fn raw(owner: &Arc<T>) -> *mut bindings::delayed_work {
        Arc::as_ptr(owner)
            .wrapping_byte_add(T::OFFSET)
            .cast_mut()
            .cast()
    }

    /// Sets the timer in `owner` to expire after `delay`, in place of any earlier setting.
    pub fn arm(owner: &Arc<T>, queue: &OwnedQueue, delay: Span) {
        let reference = owner.clone();
        let delay = msecs_to_jiffies(delay.millis());
        // SAFETY: The queue is live, and `HasTimer` says that this is an initialised timer.
        if !unsafe { bindings::mod_delayed_work(queue.0.as_ptr(), Self::raw(owner), delay) } {
            // INVARIANT: The work has just become pending.
            core::mem::forget(reference);
        }
    }

    /// Disarms the timer in `owner`. An expiry that has already begun is not waited for.
    pub fn cancel(owner: &Arc<T>) {
        let raw = Self::raw(owner);
        // SAFETY: `HasTimer` says that this is an initialised timer.
        if unsafe { bindings::delayed_work_pending(raw) && bindings::cancel_delayed_work(raw) } {
            // SAFETY: The work was pending, so by the invariant its reference is now ours.
            drop(unsafe { Arc::from_raw(Arc::as_ptr(owner)) });
        }
    }

    /// # Safety
    ///
    /// Only for the work queue to call.
    unsafe extern "C" fn run(work: *mut bindings::work_struct) {
        let offset = T::OFFSET + core::mem::offset_of!(bindings::delayed_work, work);
        // SAFETY: Only `arm` queues the work, from inside an `Arc<T>`. It is no longer pending, so
        // by the invariant its reference is now ours.
        T::expired(unsafe { Arc::from_raw(work.byte_sub(offset).cast::<T>()) });
    }
}
