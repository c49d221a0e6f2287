// SPDX-License-Identifier: GPL-2.0

//! The QP that a consumer may leave to rdma_cm to move through its states.
//!
//! C header: `include/rdma/ib_verbs.h`

use crate::{bindings, Device};
use core::ptr::NonNull;
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::MutexGuard,
    types::Opaque,
};

/// The attributes of a change of state, and which of them count.
///
/// # Invariants
///
/// The GID entries that the address vectors point to are null, or held by the connection that
/// filled them in.
pub struct Attributes<'a> {
    pub(super) raw: &'a mut bindings::ib_qp_attr,
    /// `IB_QP_*` flags.
    pub mask: u32,
}

macro_rules! setters {
    ($($name:ident($field:ident: $type:ty);)*) => {$(
        #[doc = concat!("Sets `", stringify!($field), "`.")]
        pub fn $name(&mut self, value: $type) {
            self.raw.$field = value;
        }
    )*};
}

impl<'a> Attributes<'a> {
    /// Wraps a structure to be filled in, of which only the state is read.
    ///
    /// # Safety
    ///
    /// The result must not be given to [`Qp::modify`].
    pub unsafe fn from_c(raw: &'a mut bindings::ib_qp_attr) -> Self {
        Self { raw, mask: 0 }
    }

    /// The state to change to.
    pub fn state(&self) -> bindings::ib_qp_state {
        self.raw.qp_state
    }

    setters! {
        set_pkey_index(pkey_index: u16);
        set_port(port_num: u32);
        set_qkey(qkey: u32);
        set_access(qp_access_flags: c_int);
        set_receive_psn(rq_psn: u32);
        set_ack_timeout(timeout: u8);
        set_min_rnr_timer(min_rnr_timer: u8);
        set_responder_resources(max_dest_rd_atomic: u8);
        set_initiator_depth(max_rd_atomic: u8);
    }
}

/// A queue pair, `struct ib_qp`.
#[repr(transparent)]
pub struct Qp(Opaque<bindings::ib_qp>);

impl Qp {
    /// Changes to `state`, with whatever further attributes `fill` gives.
    pub fn modify(
        &self,
        state: bindings::ib_qp_state,
        fill: impl FnOnce(&mut Attributes<'_>) -> Result,
    ) -> Result {
        let mut raw = bindings::ib_qp_attr {
            qp_state: state,
            ..Default::default()
        };
        let mut attributes = Attributes {
            raw: &mut raw,
            mask: bindings::IB_QP_STATE,
        };
        fill(&mut attributes)?;
        // SAFETY: The QP is valid, and by their invariant so are the attributes.
        to_result(unsafe {
            bindings::ib_modify_qp(self.0.get(), attributes.raw, attributes.mask as c_int)
        })
    }

    /// The QP's number.
    pub fn number(&self) -> u32 {
        // SAFETY: Fixed at creation.
        unsafe { (*self.0.get()).qp_num }
    }

    /// Whether it has a shared receive queue.
    pub fn has_srq(&self) -> bool {
        // SAFETY: Fixed at creation.
        unsafe { !(*self.0.get()).srq.is_null() }
    }
}

/// A consumer's request for a QP.
///
/// # Invariants
///
/// The arguments are good for `ib_create_qp`.
pub struct Blueprint<'a> {
    pub(super) domain: &'a Opaque<bindings::ib_pd>,
    pub(super) attributes: &'a mut bindings::ib_qp_init_attr,
}

impl<'a> Blueprint<'a> {
    /// Wraps the consumer's arguments.
    ///
    /// # Safety
    ///
    /// They must be good for `ib_create_qp` during `'a`.
    pub unsafe fn from_c(
        domain: *mut bindings::ib_pd,
        attributes: *mut bindings::ib_qp_init_attr,
    ) -> Self {
        // SAFETY: As the caller promises.
        unsafe {
            Self {
                domain: &*domain.cast(),
                attributes: &mut *attributes,
            }
        }
    }

    /// The device that the protection domain is on.
    pub fn device(&self) -> &Device {
        // SAFETY: A protection domain holds its device.
        unsafe { Device::from_raw((*self.domain.get()).device) }
    }

    /// Creates the QP on `port`.
    pub fn create(&mut self, port: u32) -> Result<OwnedQp> {
        self.attributes.port_num = port;
        // SAFETY: By the invariant.
        let raw = unsafe { bindings::ib_create_qp(self.domain.get(), self.attributes) };
        NonNull::new(from_err_ptr(raw)?.cast())
            .map(OwnedQp)
            .ok_or(EINVAL)
    }
}

/// A QP that is destroyed when dropped.
///
/// # Invariants
///
/// The pointer is a live QP that this value owns.
pub struct OwnedQp(NonNull<Qp>);

impl core::ops::Deref for OwnedQp {
    type Target = Qp;

    fn deref(&self) -> &Qp {
        // SAFETY: By the invariant.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for OwnedQp {
    fn drop(&mut self) {
        // SAFETY: By the invariant the QP is ours, and it is a kernel one.
        unsafe { bindings::ib_destroy_qp_user(self.0.as_ptr().cast(), core::ptr::null_mut()) };
    }
}

/// An id's `qp` field, with the lock that keeps the QP from being destroyed.
///
/// # Invariants
///
/// `field` is valid while the guard is held, and is null or a live QP.
pub struct QpSlot<'a> {
    pub(super) field: *mut *mut bindings::ib_qp,
    pub(super) _guard: MutexGuard<'a, ()>,
}

impl QpSlot<'_> {
    /// The QP, if there is one.
    pub fn get(&self) -> Option<&Qp> {
        // SAFETY: By the invariant. The consumer may clear the field at any time.
        unsafe { self.field.read_volatile().cast::<Qp>().as_ref() }
    }

    /// Gives the consumer a QP, which it must destroy.
    pub fn install(&mut self, qp: OwnedQp) {
        // SAFETY: By the invariant.
        unsafe { self.field.write_volatile(qp.0.as_ptr().cast()) };
        core::mem::forget(qp);
    }

    /// Destroys the QP. The field is cleared last, since the QP's own callbacks may read it.
    pub fn destroy(&mut self) {
        // SAFETY: By the invariant, and the lock keeps others from the QP.
        unsafe {
            drop(NonNull::new(self.field.read_volatile().cast()).map(OwnedQp));
            self.field.write_volatile(core::ptr::null_mut());
        }
    }
}
