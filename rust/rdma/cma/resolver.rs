// SPDX-License-Identifier: GPL-2.0

//! ib_core's resolver, which finds the route and the next hop to an IP address.
//!
//! C header: `include/rdma/ib_addr.h`

use super::address::{self, Link};
use crate::{bindings, net::Net};
use core::ptr;
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Acquire, Atomic, AtomicFlag, Full, Relaxed, Release},
        rcu, Arc,
    },
    time::{delay::fsleep, Delta},
    types::Opaque,
};
use proto::cma::Addr;

/// Receives the result of a [`Resolution`].
pub trait Resolved: Send + Sync + Sized + 'static {
    /// What the starter of a resolution wants handed back with its result.
    type Note: Send + Sync;

    /// Gets the source address that the route chose, and the link. It may sleep.
    fn resolved(this: &Arc<Self>, note: &Self::Note, result: Result<(Addr, Link)>);
}

/// # Invariants
///
/// ib_core owns one reference, and `link`, until `ended` is set.
struct Request<T: Resolved> {
    link: Opaque<bindings::rdma_dev_addr>,
    ended: AtomicFlag,
    target: Arc<T>,
    note: T::Note,
    _net: ARef<Net>,
}

// SAFETY: `link` is ib_core's, and the other fields are `Send`.
unsafe impl<T: Resolved> Send for Request<T> {}
// SAFETY: As above.
unsafe impl<T: Resolved> Sync for Request<T> {}

/// The callbacks that are running. They do so on ib_core's queue, which a module cannot flush.
static RUNNING: Atomic<u32> = Atomic::new(0);

/// Waits until no callback is running, so that the module can go.
pub fn wait_for_callbacks() {
    while RUNNING.load(Acquire) != 0 {
        fsleep(Delta::from_millis(1));
    }
    rcu::synchronize_rcu();
}

/// A resolution under way. Dropping it cancels it, and may wait for [`Resolved::resolved`] unless
/// that is where it is dropped.
pub struct Resolution<T: Resolved>(Arc<Request<T>>);

impl<T: Resolved> Resolution<T> {
    /// Starts to resolve `destination`, on `interface` unless that is zero. A missing route is
    /// reported at once, and all else to `target`.
    pub fn start(
        (target, note): (&Arc<T>, T::Note),
        net: &Net,
        interface: u32,
        source: &Addr,
        destination: &Addr,
        timeout_ms: usize,
    ) -> Result<Self> {
        let link = bindings::rdma_dev_addr {
            net: net.as_raw(),
            bound_dev_if: interface as c_int,
            ..Default::default()
        };
        let request = Request {
            link: Opaque::new(link),
            ended: AtomicFlag::new(false),
            target: target.clone(),
            note,
            _net: net.into(),
        };
        let request = Arc::new(request, GFP_KERNEL)?;
        let (mut source, destination) = (address::to_c(source), address::to_c(destination));
        // ib_core knows a request by the address of `link`, and forgets it only some time after the
        // callback. An earlier request in the same memory would be cancelled in place of this one.
        // SAFETY: It takes any pointer. A callback that has freed this memory has released its
        // locks, so waiting for it under the caller's is safe, which lockdep cannot know.
        unsafe {
            bindings::lockdep_off();
            bindings::rdma_addr_cancel(request.link.get());
            bindings::lockdep_on();
        }
        let lent = request.clone();
        // SAFETY: The addresses are copied. The reference in `lent` keeps `link` and its namespace.
        to_result(unsafe {
            bindings::rdma_resolve_ip(
                ptr::from_mut(&mut source).cast(),
                ptr::from_ref(&destination).cast(),
                request.link.get(),
                timeout_ms,
                Some(Self::finish),
                false,
                Arc::as_ptr(&lent).cast_mut().cast(),
            )
        })?;
        // INVARIANT: ib_core has the request.
        core::mem::forget(lent);
        Ok(Self(request))
    }

    /// # Safety
    ///
    /// Only for ib_core to call, once, with the context given in `start`.
    unsafe extern "C" fn finish(
        status: c_int,
        source: *mut bindings::sockaddr,
        link: *mut bindings::rdma_dev_addr,
        context: *mut c_void,
    ) {
        RUNNING.add(1, Relaxed);
        // SAFETY: This takes back ib_core's reference. A concurrent `drop` waits for this function
        // before it looks at `ended` again.
        let request = unsafe { Arc::from_raw(context.cast::<Request<T>>()) };
        request.ended.store(true, Release);
        let result = to_result(status).and_then(|()| {
            // SAFETY: ib_core passes a whole address, and has finished with `link`.
            unsafe { Ok((address::from_c(source)?.ok_or(EINVAL)?, Link::load(link))) }
        });
        T::resolved(&request.target, &request.note, result);
        drop(request);
        let _rcu = rcu::read_lock();
        RUNNING.fetch_sub(1, Full);
    }
}

impl<T: Resolved> Drop for Resolution<T> {
    fn drop(&mut self) {
        if self.0.ended.load(Acquire) {
            return;
        }
        // SAFETY: It takes any pointer. `start` has left no other request with this one, so it
        // returns when the callback has run or never will.
        unsafe { bindings::rdma_addr_cancel(self.0.link.get()) };
        if !self.0.ended.load(Acquire) {
            // SAFETY: The callback will not take ib_core's reference back, so it is ours.
            drop(unsafe { Arc::from_raw(Arc::as_ptr(&self.0)) });
        }
    }
}
