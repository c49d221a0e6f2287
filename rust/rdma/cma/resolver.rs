// SPDX-License-Identifier: GPL-2.0

//! ib_core's resolver, which finds the route and the next hop to an IP address.
//!
//! C header: `include/rdma/ib_addr.h`

use super::address::{self, Link};
use crate::{bindings, net::Net};
use core::{marker::PhantomData, ptr};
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
use proto::cma::{Addr, Host};

/// What an answer depends on. The generations are read before ib_core is asked, so any change
/// since outdates its answer.
#[derive(Clone, Copy, PartialEq)]
pub struct AddrQuestion {
    /// The address to send from, or a wildcard.
    pub source: Host,
    /// The address to reach.
    pub destination: Host,
    /// The netdev to resolve on, or zero for any.
    pub interface: u32,
    /// Changes with the namespace's routes.
    pub route_generation: u32,
    /// Changes with its neighbours.
    pub neighbour_generation: u32,
}

/// Receives the result of a [`Resolution`].
pub trait Resolved: Send + Sync + Sized + 'static {
    /// The namespace to resolve in.
    fn net(&self) -> &Net;

    /// Gets the source address that the route chose, and the link. It may sleep.
    fn resolved(this: &Arc<Self>, question: &AddrQuestion, result: Result<(Addr, Link)>);
}

/// ib_core knows a request by the address of `link`, and forgets it only some time after the
/// callback. If the memory were used again before then, the old request would be cancelled in
/// place of the new.
///
/// # Invariants
///
/// Until `ended` is set or the request is cancelled, ib_core owns `link`, one reference to the
/// request, and one to `target`.
struct Request {
    link: Opaque<bindings::rdma_dev_addr>,
    question: AddrQuestion,
    /// A raw `Arc` of the `T` of its [`Resolution`].
    target: *const c_void,
    ended: AtomicFlag,
    /// The thread that ran the callback.
    worker: Atomic<Pid>,
}

// SAFETY: `link` is ib_core's, and then the callback's. Every `Resolved` is `Send` and `Sync`.
unsafe impl Send for Request {}
// SAFETY: As above.
unsafe impl Sync for Request {}

/// The last request of each of ib_core's workers, as a raw `Arc` or null.
static RETURNED: [Atomic<*mut c_void>; 64] = [const { Atomic::new(ptr::null_mut()) }; 64];

impl Request {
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

    /// Keeps the request until ib_core has forgotten it. This must be a callback's last step.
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

/// The callbacks that have not handed in their requests.
static RUNNING: Atomic<u32> = Atomic::new(0);

/// Waits until no callback is running, so that the module can go. They run on ib_core's queue,
/// which a module cannot flush.
pub fn wait_for_callbacks() {
    while RUNNING.load(Acquire) != 0 {
        fsleep(Delta::from_millis(1));
    }
    (RETURNED.iter())
        .filter_map(|place| Request::exchange(place, None))
        .for_each(|request| request.cancel());
}

/// A resolution under way. Dropping it cancels it, and may wait for [`Resolved::resolved`] unless
/// that is where it is dropped.
pub struct Resolution<T: Resolved>(Arc<Request>, PhantomData<Arc<T>>);

impl<T: Resolved> Resolution<T> {
    /// Starts to resolve `destination`. A missing route is reported at once, and all else to
    /// `target`.
    pub fn start(
        target: &Arc<T>,
        question: AddrQuestion,
        source: &Addr,
        destination: &Addr,
        timeout_ms: usize,
    ) -> Result<Self> {
        let link = bindings::rdma_dev_addr {
            net: target.net().as_raw(),
            bound_dev_if: question.interface as c_int,
            ..Default::default()
        };
        let request = Request {
            link: Opaque::new(link),
            question,
            target: Arc::as_ptr(target).cast(),
            ended: AtomicFlag::new(false),
            worker: Atomic::new(0),
        };
        let request = Arc::new(request, GFP_KERNEL)?;
        let (mut source, destination) = (address::to_c(source), address::to_c(destination));
        let lent = (request.clone(), target.clone());
        // SAFETY: The addresses are copied. The references in `lent` keep `link`, and the target
        // from which its namespace is borrowed.
        to_result(unsafe {
            bindings::rdma_resolve_ip(
                ptr::from_mut(&mut source).cast(),
                ptr::from_ref(&destination).cast(),
                request.link.get(),
                timeout_ms,
                Some(Self::finish),
                false,
                Arc::as_ptr(&request).cast_mut().cast(),
            )
        })?;
        // INVARIANT: ib_core has the request.
        core::mem::forget(lent);
        Ok(Self(request, PhantomData))
    }

    /// Takes back ib_core's references.
    ///
    /// # Safety
    ///
    /// `start` must have lent `request`, and nothing else may take it back.
    unsafe fn take_back(request: *const Request) -> (Arc<Request>, Arc<T>) {
        // SAFETY: These are the two references that `start` forgot.
        unsafe {
            let target = Arc::from_raw((*request).target.cast());
            (Arc::from_raw(request), target)
        }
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
        // SAFETY: The context is the request. A concurrent `drop` waits for this function before
        // it looks at `ended` again.
        let (request, target) = unsafe { Self::take_back(context.cast()) };
        request.ended.store(true, Release);
        let result = to_result(status).and_then(|()| {
            // SAFETY: ib_core passes a whole address, and has finished with `link`.
            unsafe { Ok((address::from_c(source)?.ok_or(EINVAL)?, Link::load(link))) }
        });
        T::resolved(&target, &request.question, result);
        drop(target);
        request.hand_in();
        RUNNING.fetch_sub(1, Full);
    }
}

impl<T: Resolved> Drop for Resolution<T> {
    fn drop(&mut self) {
        if self.0.ended.load(Acquire) {
            return;
        }
        self.0.cancel();
        if !self.0.ended.load(Acquire) {
            // SAFETY: The request is cancelled, so the callback will not take it back.
            drop(unsafe { Self::take_back(Arc::as_ptr(&self.0)) });
        }
    }
}
