// SPDX-License-Identifier: GPL-2.0

//! RDMA devices.
//!
//! C header: `include/rdma/ib_verbs.h`

use crate::bindings;
use core::{ops::RangeInclusive, ptr::NonNull};
use kernel::{error::to_result, prelude::*, sync::aref::AlwaysRefCounted, types::Opaque};
use proto::{Gid, Guid};

/// An RDMA device, `struct ib_device`.
///
/// An `ARef<Device>` keeps the structure, its port data and its caches in memory. It does not
/// keep the driver: only a [`Client`](crate::client::Client) does, until its `remove` returns.
///
/// # Invariants
///
/// The device has been set up by `ib_register_device`, and its `dev` has a nonzero refcount.
#[repr(transparent)]
pub struct Device(Opaque<bindings::ib_device>);

// SAFETY: ib_core's functions on a device may be called from any thread.
unsafe impl Send for Device {}
// SAFETY: Shared access reads fields that are fixed at registration, or calls ib_core.
unsafe impl Sync for Device {}

// SAFETY: The embedded `struct device` counts references, and its release frees the whole.
unsafe impl AlwaysRefCounted for Device {
    fn inc_ref(&self) {
        // SAFETY: By the invariant the refcount is not zero.
        unsafe { kernel::bindings::get_device(bindings::ib_device_dev(self.as_raw()).cast()) };
    }

    unsafe fn dec_ref(this: NonNull<Self>) {
        // SAFETY: The caller gives up a reference that it owns.
        unsafe {
            kernel::bindings::put_device(bindings::ib_device_dev(this.as_ptr().cast()).cast())
        }
    }
}

impl Device {
    /// Borrows a device from C.
    ///
    /// # Safety
    ///
    /// `raw` must be a device that was registered, and that stays referenced for `'a`.
    pub unsafe fn from_raw<'a>(raw: *const bindings::ib_device) -> &'a Self {
        // SAFETY: `Self` is transparent, and the caller vouches for the invariant.
        unsafe { &*raw.cast() }
    }

    /// The C structure.
    pub fn as_raw(&self) -> *mut bindings::ib_device {
        self.0.get()
    }

    /// A copy of the name, padded with zeros. A rename may change it at any time.
    pub fn name(&self) -> [u8; bindings::IB_DEVICE_NAME_MAX as usize] {
        // SAFETY: The array is always initialised. A racing rename only garbles the copy.
        unsafe { (&raw const (*self.as_raw()).name).read_volatile() }
    }

    /// The node GUID, which CM messages call the CA GUID.
    pub fn guid(&self) -> Guid {
        // SAFETY: Fixed at registration.
        Guid(u64::from_be(unsafe { (*self.as_raw()).node_guid }))
    }

    /// The limits and capabilities that the driver reported.
    pub fn attrs(&self) -> &bindings::ib_device_attr {
        // SAFETY: Fixed at registration.
        unsafe { &(*self.as_raw()).attrs }
    }

    /// Whether the driver is soft-RoCE.
    pub fn is_rxe(&self) -> bool {
        // SAFETY: Fixed at registration.
        unsafe { (*self.as_raw()).ops.driver_id == bindings::RDMA_DRIVER_RXE }
    }

    /// The valid port numbers. A switch has only port 0.
    pub fn port_numbers(&self) -> RangeInclusive<u32> {
        let raw = self.as_raw();
        // SAFETY: Both are fixed at registration, and the bit is read without a reference to the
        // whole device.
        let (is_switch, count) = unsafe {
            (
                bindings::ib_device::is_switch_raw(raw),
                (*raw).phys_port_cnt,
            )
        };
        if is_switch != 0 {
            0..=0
        } else {
            1..=count
        }
    }

    /// The port with this number, if there is one.
    pub fn port(&self, number: u32) -> Option<Port<'_>> {
        let device = self;
        self.port_numbers()
            .contains(&number)
            .then_some(Port { device, number })
    }

    /// Every port, in order.
    pub fn ports(&self) -> impl Iterator<Item = Port<'_>> {
        let device = self;
        self.port_numbers()
            .map(move |number| Port { device, number })
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        core::ptr::eq(self, other)
    }
}

/// One port of a device.
///
/// # Invariants
///
/// `number` is a valid port number of `device`.
#[derive(Clone, Copy)]
pub struct Port<'a> {
    device: &'a Device,
    number: u32,
}

impl<'a> Port<'a> {
    /// The device that the port is on.
    pub fn device(self) -> &'a Device {
        self.device
    }

    /// The port's number.
    pub fn number(self) -> u32 {
        self.number
    }

    /// Whether the port has any of these `RDMA_CORE_CAP_*` flags.
    pub fn has(self, capabilities: u32) -> bool {
        // SAFETY: `port_data` is indexed by port number, and `immutable` is fixed at registration.
        let flags = unsafe {
            (*(*self.device.as_raw()).port_data.add(self.number as usize))
                .immutable
                .core_cap_flags
        };
        flags & capabilities != 0
    }

    /// Whether the port speaks native InfiniBand.
    pub fn is_ib(self) -> bool {
        self.has(bindings::RDMA_CORE_CAP_PROT_IB)
    }

    /// Whether the port speaks either version of RoCE.
    pub fn is_roce(self) -> bool {
        self.has(bindings::RDMA_CORE_CAP_PROT_ROCE | bindings::RDMA_CORE_CAP_PROT_ROCE_UDP_ENCAP)
    }

    /// Whether the port speaks iWARP.
    pub fn is_iwarp(self) -> bool {
        self.has(bindings::RDMA_CORE_CAP_PROT_IWARP)
    }

    /// The P_Key at an index of the port's table.
    pub fn pkey(self, index: u16) -> Result<u16> {
        let mut pkey = 0;
        // SAFETY: The device and port are valid, and `pkey` is writable.
        to_result(unsafe {
            bindings::ib_get_cached_pkey(self.device.as_raw(), self.number, index.into(), &mut pkey)
        })?;
        Ok(pkey)
    }

    /// Where a P_Key is in the port's table, preferring full membership.
    pub fn pkey_index(self, pkey: u16) -> Result<u16> {
        let mut index = 0;
        // SAFETY: The device and port are valid, and `index` is writable.
        to_result(unsafe {
            bindings::ib_find_cached_pkey(self.device.as_raw(), self.number, pkey, &mut index)
        })?;
        Ok(index)
    }

    /// The GID at an index of the port's table.
    pub fn gid(self, index: u16) -> Result<Gid> {
        crate::GidAttr::at(self, index).map(|entry| entry.gid())
    }
}
