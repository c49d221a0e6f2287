// SPDX-License-Identifier: GPL-2.0

//! Entries of a port's GID table.
//!
//! C header: `include/rdma/ib_cache.h`

use crate::{bindings, device::Port, Device};
use core::ptr::{self, NonNull};
use kernel::{
    error::from_err_ptr,
    prelude::*,
    sync::aref::{ARef, AlwaysRefCounted},
    types::Opaque,
};
use proto::Gid;

/// A GID as C holds it.
pub fn to_c(gid: Gid) -> bindings::ib_gid {
    bindings::ib_gid { raw: gid.0 }
}

/// The value of a C GID.
pub fn from_c(gid: &bindings::ib_gid) -> Gid {
    // SAFETY: Both members of the union are 16 bytes of plain data.
    Gid(unsafe { gid.raw })
}

/// An entry of a GID table, `struct ib_gid_attr`.
///
/// A referenced entry keeps its slot even after its address is deleted. ib_core requires every
/// reference to be gone before the device is released.
///
/// # Invariants
///
/// The attribute is part of a table entry with a nonzero refcount.
#[repr(transparent)]
pub struct GidAttr(Opaque<bindings::ib_gid_attr>);

// SAFETY: An entry may be used and released from any thread.
unsafe impl Send for GidAttr {}
// SAFETY: Shared access reads fields that never change.
unsafe impl Sync for GidAttr {}

// SAFETY: These are the entry's own counting functions.
unsafe impl AlwaysRefCounted for GidAttr {
    fn inc_ref(&self) {
        // SAFETY: By the invariant the refcount is not zero.
        unsafe { bindings::rdma_hold_gid_attr(self.as_raw()) }
    }

    unsafe fn dec_ref(this: NonNull<Self>) {
        // SAFETY: The caller gives up a reference that it owns.
        unsafe { bindings::rdma_put_gid_attr(this.as_ptr().cast()) }
    }
}

impl GidAttr {
    /// Borrows an entry from C; null gives `None`.
    ///
    /// # Safety
    ///
    /// `raw` must be null, or an entry that stays referenced for `'a`.
    pub unsafe fn from_raw<'a>(raw: *const bindings::ib_gid_attr) -> Option<&'a Self> {
        // SAFETY: `Self` is transparent, and the caller vouches for the invariant.
        unsafe { raw.cast::<Self>().as_ref() }
    }

    /// Takes over the result of one of ib_core's lookups.
    ///
    /// # Safety
    ///
    /// `raw` must be an error pointer, or an entry whose reference the caller owns.
    pub unsafe fn from_lookup(raw: *const bindings::ib_gid_attr) -> Result<ARef<Self>> {
        let entry = NonNull::new(from_err_ptr(raw.cast_mut())?).ok_or(ENOENT)?;
        // SAFETY: The caller hands over the reference.
        Ok(unsafe { ARef::from_raw(entry.cast()) })
    }

    /// The valid entry at an index.
    pub fn at(port: Port<'_>, index: u16) -> Result<ARef<Self>> {
        let device = port.device().as_raw();
        // SAFETY: The port is valid, and the lookup returns a reference.
        unsafe {
            Self::from_lookup(bindings::rdma_get_gid_attr(
                device,
                port.number(),
                index.into(),
            ))
        }
    }

    /// The first entry with this GID and type on any port of a device.
    pub fn find(device: &Device, gid: Gid, kind: bindings::ib_gid_type) -> Result<ARef<Self>> {
        let (device, gid) = (device.as_raw(), to_c(gid));
        // SAFETY: The device is valid, a null netdev matches any, and the lookup returns a
        // reference.
        unsafe { Self::from_lookup(bindings::rdma_find_gid(device, &gid, kind, ptr::null_mut())) }
    }

    /// The C structure.
    pub fn as_raw(&self) -> *const bindings::ib_gid_attr {
        self.0.get()
    }

    /// The address.
    pub fn gid(&self) -> Gid {
        // SAFETY: The field never changes.
        from_c(unsafe { &(*self.as_raw()).gid })
    }

    /// InfiniBand, RoCE v1 or RoCE v2.
    pub fn kind(&self) -> bindings::ib_gid_type {
        // SAFETY: The field never changes.
        unsafe { (*self.as_raw()).gid_type }
    }

    /// The entry's place in its table.
    pub fn index(&self) -> u16 {
        // SAFETY: The field never changes.
        unsafe { (*self.as_raw()).index }
    }

    /// The number of the port whose table this is in.
    pub fn port_number(&self) -> u32 {
        // SAFETY: The field never changes.
        unsafe { (*self.as_raw()).port_num }
    }

    /// The device whose table this is in.
    pub fn device(&self) -> &Device {
        // SAFETY: The field never changes, and a device outlives its entries.
        unsafe { Device::from_raw((*self.as_raw()).device) }
    }
}
