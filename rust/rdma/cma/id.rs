// SPDX-License-Identifier: GPL-2.0

//! The part of an id that C sees, `struct rdma_id_private`.
//!
//! Consumers use its `rdma_cm_id`, and ib_core's resource dump reads a few fields more. Both read
//! without a lock, so a value that they can reach is never freed before the id is, except for the
//! device and the GID entry, which go after the consumer has let go.
//!
//! C headers: `include/rdma/rdma_cm.h`, `drivers/infiniband/core/cma_priv.h`

mod locked;

pub use locked::{Locked, Route};

use super::{
    address::{self, Link},
    event::Event,
    qp::{Blueprint, QpSlot},
};
use crate::{bindings, net::Net, trace::rdma_cma as trace};
use core::{num::NonZeroI32, ptr};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
    types::{NotThreadSafe, Opaque},
    workqueue::Queue,
};
use proto::cma::Addr;

/// The function and the context that a consumer gave for its events.
///
/// # Invariants
///
/// The function may be called with any id that has this context.
#[derive(Clone, Copy)]
pub struct Consumer {
    handler: bindings::rdma_cm_event_handler,
    context: *mut c_void,
}

impl Consumer {
    /// Wraps a consumer's arguments.
    ///
    /// # Safety
    ///
    /// They must meet the invariant until the ids that get them are destroyed.
    pub unsafe fn new(handler: bindings::rdma_cm_event_handler, context: *mut c_void) -> Self {
        Self { handler, context }
    }
}

/// Whom a new id is accounted to.
pub enum Creator<'a, T> {
    /// A kernel module, whose name outlives the id.
    Module(&'static CStr),
    /// The calling process.
    Process,
    /// Whoever owns this id.
    OwnerOf(&'a Locked<'a, T>),
}

/// A type that has a [`CmId`] at its start, and lives in an [`Arc`].
///
/// # Safety
///
/// The type must be `repr(C)`, with a `CmId` made by `CmId::new::<Self>` as its first field.
pub unsafe trait Host: Send + Sync + Sized + 'static {
    /// Runs after [`schedule`].
    fn run(this: Arc<Self>);
}

/// Has `queue` call [`Host::run`], and returns true, unless that is about to happen anyway.
pub fn schedule<H: Host>(host: &Arc<H>, queue: &Queue) -> bool {
    let raw = Arc::as_ptr(host)
        .cast::<bindings::rdma_id_private>()
        .cast_mut();
    let lent = host.clone();
    // SAFETY: By `Host`'s contract this is an initialised work item, which `lent` keeps.
    let is_queued = unsafe {
        let queue = ptr::from_ref(queue).cast_mut().cast();
        bindings::queue_work_on(
            bindings::WORK_CPU_UNBOUND as c_int,
            queue,
            &raw mut (*raw).id.net_work,
        )
    };
    if is_queued {
        core::mem::forget(lent);
    }
    is_queued
}

/// # Safety
///
/// Only for the work queue to call, after [`schedule`].
unsafe extern "C" fn run<H: Host>(work: *mut bindings::work_struct) {
    let offset = core::mem::offset_of!(bindings::rdma_id_private, id.net_work);
    // SAFETY: The work item is in an `H`, whose reference `schedule` lent.
    H::run(unsafe { Arc::from_raw(work.byte_sub(offset).cast::<H>()) });
}

/// Lockdep's subclasses of the handler lock, in the order in which they nest.
#[derive(Clone, Copy)]
pub enum Nesting {
    /// No other is held.
    Outermost,
    /// The same, for a listener's. nvmet destroys its listener under a lock that the handlers of
    /// its connections take, so lockdep must tell the two apart.
    Listener,
    /// A new connection's, under its listener's.
    Child,
    /// Taken from any handler, under any lock of the consumer's: to open or destroy an id that
    /// consumers never see, and to destroy one that has neither listened nor resolved.
    Innermost,
}

/// An id's C structure, and `T` under the lock that also covers changes to it.
///
/// # Invariants
///
/// - `raw` has its locks, work item and restrack entry initialised, and holds its namespace.
/// - Its path and service pointers are null, the embedded path or allocations of its own, and its
///   GID entry is null or a reference of its own.
/// - Fields are written only under `data`, save `qp` and those that consumers write.
#[pin_data(PinnedDrop)]
#[repr(C)]
pub struct CmId<T> {
    #[pin]
    raw: Opaque<bindings::rdma_id_private>,
    #[pin]
    data: Mutex<T>,
}

// SAFETY: Everything that `raw` holds may be released from any thread.
unsafe impl<T: Send> Send for CmId<T> {}
// SAFETY: By the invariant, writes are under a lock.
unsafe impl<T: Send> Sync for CmId<T> {}

impl<T: Unpin> CmId<T> {
    /// An idle id in `net`.
    pub fn new<'a, H: Host>(
        net: &'a Net,
        consumer: Consumer,
        creator: Creator<'a, T>,
        space: u32,
        qp_type: bindings::ib_qp_type,
        data: T,
    ) -> impl PinInit<Self> + use<'a, H, T> {
        let initialise = move |raw: *mut bindings::rdma_id_private| {
            // SAFETY: `raw` is writable and pinned, and zero is a valid value of each field. A
            // parent's lock keeps its owner.
            unsafe {
                raw.write_bytes(0, 1);
                bindings::cm_id_init_locks(raw, Some(run::<H>));
                let (id, res) = (&raw mut (*raw).id, &raw mut (*raw).res);
                ((*id).event_handler, (*id).context) = (consumer.handler, consumer.context);
                ((*id).ps, (*id).qp_type) = (space, qp_type);
                (*id).route.addr.dev_addr.net = bindings::get_net(net.as_raw());
                (*raw).seq_num = super::random() & 0xff_ffff;
                bindings::rdma_restrack_new(res, bindings::RDMA_RESTRACK_CM_ID);
                match creator {
                    Creator::Module(name) => {
                        bindings::rdma_restrack_set_name(res, name.as_char_ptr())
                    }
                    Creator::Process => bindings::rdma_restrack_set_name(res, ptr::null()),
                    Creator::OwnerOf(parent) => {
                        bindings::rdma_restrack_parent_name(res, &raw const (*parent.raw()).res)
                    }
                }
            }
        };
        pin_init!(Self {
            raw <- Opaque::ffi_init(initialise),
            data <- new_mutex!(data, "rdma_cm::Id::inner"),
        })
    }

    /// Locks `T` and the fields.
    pub fn lock(&self) -> Locked<'_, T> {
        Locked {
            id: self,
            guard: self.data.lock(),
        }
    }

    /// Takes the lock under which the consumer's handler runs.
    pub fn lock_handler(&self, nesting: Nesting) -> HandlerGuard<'_> {
        // SAFETY: The mutex is initialised.
        unsafe { bindings::cm_id_lock_handler(self.raw.get(), nesting as c_uint) };
        HandlerGuard(&self.raw, NotThreadSafe)
    }

    /// The handler lock, which the consumer is holding.
    ///
    /// # Safety
    ///
    /// The calling thread must hold it, and may drop the result only if it is that thread's to release.
    pub unsafe fn held_handler(&self) -> core::mem::ManuallyDrop<HandlerGuard<'_>> {
        // SAFETY: The mutex is initialised.
        unsafe { bindings::cm_id_assert_handler_held(self.raw.get()) };
        core::mem::ManuallyDrop::new(HandlerGuard(&self.raw, NotThreadSafe))
    }

    /// Locks the `qp` field.
    pub fn lock_qp(&self) -> QpSlot<'_> {
        let raw = self.raw.get();
        // SAFETY: The mutex is initialised, and lives as long as `self`.
        unsafe {
            QpSlot {
                _guard: Mutex::from_raw((&raw mut (*raw).qp_mutex).cast()).lock(),
                field: &raw mut (*raw).id.qp,
            }
        }
    }

    /// Whether rdma_cm looks after a QP.
    pub fn has_qp(&self) -> bool {
        // SAFETY: The field is always initialised.
        unsafe {
            !(&raw const (*self.raw.get()).id.qp)
                .read_volatile()
                .is_null()
        }
    }

    /// The structure, for trace events.
    pub fn traced(&self) -> &Opaque<bindings::rdma_id_private> {
        &self.raw
    }

    /// Traces an attempt to create a QP.
    pub fn trace_qp_create(&self, blueprint: &Blueprint<'_>, result: Result) {
        let status = result.err().map_or(0, Error::to_errno);
        trace::qp_create(&self.raw, blueprint.domain, blueprint.attributes, status);
    }

    /// What consumers know the id by.
    pub fn as_public(&self) -> *mut bindings::rdma_cm_id {
        self.raw.get().cast()
    }

    /// The handler and context as they are now. Consumers change both.
    pub fn consumer(&self) -> Consumer {
        let id = self.as_public();
        // SAFETY: Both are always initialised.
        unsafe {
            Consumer {
                handler: (&raw const (*id).event_handler).read_volatile(),
                context: (&raw const (*id).context).read_volatile(),
            }
        }
    }

    /// The id's namespace.
    pub fn net(&self) -> &Net {
        // SAFETY: By the invariant the id holds it, and the field never changes.
        unsafe { Net::from_raw((*self.as_public()).route.addr.dev_addr.net) }
    }

    /// The number of the port space, which need not be a valid one.
    pub fn space(&self) -> u32 {
        // SAFETY: The field never changes.
        unsafe { (*self.as_public()).ps }
    }

    /// The type of QP.
    pub fn qp_type(&self) -> bindings::ib_qp_type {
        // SAFETY: The field never changes.
        unsafe { (*self.as_public()).qp_type }
    }

    /// The port that the id is on, its addresses and its link, read without a lock.
    ///
    /// # Safety
    ///
    /// The id must not be bound, resolved or destroyed while the result lives.
    pub unsafe fn peek(&self) -> Option<(crate::device::Port<'_>, [Option<Addr>; 2], Link)> {
        let id = self.as_public();
        // SAFETY: The caller keeps these fields as they are, and the id holds its device.
        unsafe {
            let device = (*id).device.cast::<crate::Device>().as_ref()?;
            let addr = &raw const (*id).route.addr;
            let ends = [
                address::load(&raw const (*addr).src_addr),
                address::load(&raw const (*addr).dst_addr),
            ];
            let port = device.port((*id).port_num).or(device.ports().next())?;
            Some((port, ends, Link::load(&raw const (*addr).dev_addr)))
        }
    }

    /// The id's `ib_cm_id` or `iw_cm_id`, or null.
    fn transport(&self) -> *mut c_void {
        // SAFETY: Both members of the union are pointers, always initialised.
        unsafe {
            (&raw const (*self.raw.get()).cm_id.ib)
                .read_volatile()
                .cast()
        }
    }

    /// # Safety
    ///
    /// The id must not be destroyed meanwhile.
    unsafe fn is_iwarp(&self) -> bool {
        // SAFETY: The id holds its device until it is destroyed.
        let device = unsafe { (*self.as_public()).device.cast::<crate::Device>().as_ref() };
        device.is_some_and(|device| device.node_type() == bindings::RDMA_NODE_RNIC)
    }

    /// The id's `iw_cm_id`, or null.
    ///
    /// # Safety
    ///
    /// The id must not be destroyed meanwhile.
    pub unsafe fn iw_cm_id(&self) -> *mut bindings::iw_cm_id {
        // SAFETY: As the caller promises.
        if unsafe { self.is_iwarp() } {
            self.transport().cast()
        } else {
            ptr::null_mut()
        }
    }

    /// Tells ib_cm of an event on the QP. It works in any context.
    ///
    /// # Safety
    ///
    /// The id must not be destroyed meanwhile, and whatever was given to [`Locked::show_ib`] must
    /// live until it is.
    pub unsafe fn notify(&self, event: bindings::ib_event_type) -> Result {
        let transport = self.transport();
        if transport.is_null() {
            return Err(EINVAL);
        }
        // SAFETY: As the caller promises. On other devices the pointer is an `ib_cm_id`.
        to_result(unsafe {
            if self.is_iwarp() {
                0
            } else {
                bindings::ib_cm_notify(transport.cast(), event)
            }
        })
    }
}

#[pinned_drop]
impl<T> PinnedDrop for CmId<T> {
    fn drop(self: Pin<&mut Self>) {
        let raw = self.raw.get();
        // SAFETY: By the invariant all of these are the id's own, and nothing else can reach them.
        unsafe {
            locked::detach(raw);
            bindings::rdma_restrack_del(&raw mut (*raw).res);
            let route = &(*raw).id.route;
            for path in [
                route.path_rec,
                route.path_rec_inbound,
                route.path_rec_outbound,
            ] {
                if path != locked::embedded_path(raw) {
                    kernel::bindings::kfree(path.cast());
                }
            }
            kernel::bindings::kfree(route.service_recs.cast());
            bindings::put_net(route.addr.dev_addr.net);
        }
    }
}

/// Proof that an id's handler lock is held.
///
/// # Invariants
///
/// This thread holds the id's `handler_mutex`.
pub struct HandlerGuard<'a>(&'a Opaque<bindings::rdma_id_private>, NotThreadSafe);

impl HandlerGuard<'_> {
    /// Runs the consumer's handler. An error means that the consumer wants the id destroyed.
    pub fn deliver(&self, mut event: Event<'_>) -> Result<(), NonZeroI32> {
        let id = self.0.get().cast::<bindings::rdma_cm_id>();
        trace::event_handler(self.0, &event.raw);
        // SAFETY: By `Consumer`'s invariant the handler takes this id, and by `Event`'s the event
        // is valid. The lock that consumers expect is held.
        let result = unsafe {
            (&raw const (*id).event_handler)
                .read_volatile()
                .map_or(0, |handler| handler(id, &mut event.raw))
        };
        trace::event_done(self.0, &event.raw, result);
        NonZeroI32::new(result).map_or(Ok(()), Err)
    }
}

impl Drop for HandlerGuard<'_> {
    fn drop(&mut self) {
        // SAFETY: By the invariant this thread holds it.
        unsafe { bindings::cm_id_unlock_handler(self.0.get()) }
    }
}
