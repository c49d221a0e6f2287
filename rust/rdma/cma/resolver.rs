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
        atomic::{Acquire, Atomic, AtomicFlag, Full, Relaxed, Release},
        Arc,
    },
    task::Pid,
    time::{delay::fsleep, Delta},
    types::Opaque,
};
use proto::cma::Addr;

/// Receives the result of a [`Resolution`].
pub trait Resolved: Send + Sync + Sized + 'static {
    /// What the starter of a resolution wants handed back with its result.
    type Note: Send + Sync;

    /// The namespace to resolve in.
    fn net(&self) -> &Net;

    /// Gets the source address that the route chose, and the link. It may sleep.
    fn resolved(this: &Arc<Self>, note: &Self::Note, result: Result<(Addr, Link)>);
}

/// Where ib_core puts its answer.
///
/// ib_core knows a request by this address, and forgets it only some time after the callback. If
/// the memory were used again before then, the old request would be cancelled in place of the new.
struct Sheet {
    link: Opaque<bindings::rdma_dev_addr>,
    /// The thread that ran the callback.
    worker: Atomic<Pid>,
}

// SAFETY: `link` is ib_core's, and then the callback's.
unsafe impl Send for Sheet {}
// SAFETY: As above.
unsafe impl Sync for Sheet {}

/// The last sheet of each of ib_core's workers, as a raw `Arc` or null.
static RETURNED: [Atomic<*mut c_void>; 64] = [const { Atomic::new(ptr::null_mut()) }; 64];

impl Sheet {
    /// Returns when the callback has run or never will. It searches all of ib_core's requests.
    fn cancel(&self) {
        // SAFETY: It takes any pointer, and no other request has this one.
        unsafe { bindings::rdma_addr_cancel(self.link.get()) }
    }

    fn exchange(place: &Atomic<*mut c_void>, new: Option<Arc<Self>>) -> Option<Arc<Self>> {
        let new = new.map_or(ptr::null(), Arc::into_raw);
        let former = place.xchg(new.cast_mut().cast(), Full);
        // SAFETY: Only this function writes the places, and each owns its reference.
        (!former.is_null()).then(|| unsafe { Arc::from_raw(former.cast()) })
    }

    /// Keeps the sheet until ib_core has forgotten it. This must be a callback's last step.
    fn hand_in(self: Arc<Self>) {
        let worker = current!().pid();
        self.worker.store(worker, Relaxed);
        let former = Self::exchange(&RETURNED[worker as usize % RETURNED.len()], Some(self));
        // A worker that is back for another request has finished with its last.
        if let Some(former) = former.filter(|former| former.worker.load(Relaxed) != worker) {
            // SAFETY: The calls are paired. Lockdep takes all requests for one, but this waits only
            // for a callback that has reached this function before us.
            unsafe {
                bindings::lockdep_off();
                former.cancel();
                bindings::lockdep_on();
            }
        }
    }
}

/// # Invariants
///
/// ib_core owns one reference, and the sheet's `link`, until `ended` is set.
struct Request<T: Resolved> {
    sheet: Arc<Sheet>,
    ended: AtomicFlag,
    target: Arc<T>,
    note: T::Note,
}

/// The callbacks that have not handed in their sheets.
static RUNNING: Atomic<u32> = Atomic::new(0);

/// Waits until no callback is running, so that the module can go. They run on ib_core's queue,
/// which a module cannot flush.
pub fn wait_for_callbacks() {
    while RUNNING.load(Acquire) != 0 {
        fsleep(Delta::from_millis(1));
    }
    (RETURNED.iter())
        .filter_map(|place| Sheet::exchange(place, None))
        .for_each(|sheet| sheet.cancel());
}

/// A resolution under way. Dropping it cancels it, and may wait for [`Resolved::resolved`] unless
/// that is where it is dropped.
pub struct Resolution<T: Resolved>(Arc<Request<T>>);

impl<T: Resolved> Resolution<T> {
    /// Starts to resolve `destination`, on `interface` unless that is zero. A missing route is
    /// reported at once, and all else to `target`.
    pub fn start(
        target: &Arc<T>,
        note: T::Note,
        interface: u32,
        source: &Addr,
        destination: &Addr,
        timeout_ms: usize,
    ) -> Result<Self> {
        let link = bindings::rdma_dev_addr {
            net: target.net().as_raw(),
            bound_dev_if: interface as c_int,
            ..Default::default()
        };
        let sheet = Sheet {
            link: Opaque::new(link),
            worker: Atomic::new(0),
        };
        let request = Request {
            sheet: Arc::new(sheet, GFP_KERNEL)?,
            ended: AtomicFlag::new(false),
            target: target.clone(),
            note,
        };
        let request = Arc::new(request, GFP_KERNEL)?;
        let (mut source, destination) = (address::to_c(source), address::to_c(destination));
        let lent = request.clone();
        // SAFETY: The addresses are copied. The reference in `lent` keeps `link`, and the target
        // from which its namespace is borrowed.
        to_result(unsafe {
            bindings::rdma_resolve_ip(
                ptr::from_mut(&mut source).cast(),
                ptr::from_ref(&destination).cast(),
                request.sheet.link.get(),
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
        let sheet = request.sheet.clone();
        drop(request);
        sheet.hand_in();
        RUNNING.fetch_sub(1, Full);
    }
}

impl<T: Resolved> Drop for Resolution<T> {
    fn drop(&mut self) {
        if self.0.ended.load(Acquire) {
            return;
        }
        self.0.sheet.cancel();
        if !self.0.ended.load(Acquire) {
            // SAFETY: The callback will not take ib_core's reference back, so it is ours.
            drop(unsafe { Arc::from_raw(Arc::as_ptr(&self.0)) });
        }
    }
}
