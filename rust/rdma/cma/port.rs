// SPDX-License-Identifier: GPL-2.0

//! What choosing a port needs to know of it.

use crate::{bindings, device::Port, gid, net::NetDevice, Device, GidAttr};
use kernel::{prelude::*, sync::aref::ARef};
use proto::Gid;

impl Device {
    /// The number that identifies the device to user space.
    pub fn index(&self) -> u32 {
        // SAFETY: Fixed at registration.
        unsafe { (*self.as_raw()).index }
    }

    /// One of `RDMA_NODE_*`.
    pub fn node_type(&self) -> u32 {
        // SAFETY: Fixed at registration.
        unsafe { (*self.as_raw()).node_type.into() }
    }

    /// Whether the driver is soft-iWARP.
    pub fn is_siw(&self) -> bool {
        // SAFETY: Fixed at registration.
        unsafe { (*self.as_raw()).ops.driver_id == bindings::RDMA_DRIVER_SIW }
    }
}

impl<'a> Port<'a> {
    /// Whether the port is ready for traffic.
    pub fn is_active(self) -> bool {
        let mut state = bindings::IB_PORT_NOP;
        // SAFETY: The port is valid, and `state` is writable.
        unsafe {
            bindings::ib_get_cached_port_state(self.device().as_raw(), self.number(), &mut state)
        };
        state == bindings::IB_PORT_ACTIVE
    }

    /// A bit for each `ib_gid_type` that the port supports.
    pub fn gid_types(self) -> usize {
        // SAFETY: The port is valid.
        unsafe { bindings::roce_gid_type_mask_support(self.device().as_raw(), self.number()) }
    }

    /// The valid GIDs in the port's table.
    pub fn gids(self) -> impl Iterator<Item = Gid> + 'a {
        // SAFETY: `port_data` is indexed by port number, and `immutable` is fixed at registration.
        let length = unsafe {
            (*(*self.device().as_raw())
                .port_data
                .add(self.number() as usize))
            .immutable
            .gid_tbl_len
        };
        (0..length as u16).filter_map(move |index| self.gid(index).ok())
    }

    /// The entry with this GID and type, and if one is given, on this netdev.
    pub fn find_gid(
        self,
        gid: Gid,
        kind: bindings::ib_gid_type,
        netdev: Option<&NetDevice>,
    ) -> Result<ARef<GidAttr>> {
        let (device, gid) = (self.device().as_raw(), gid::to_c(gid));
        let netdev = netdev.map_or(core::ptr::null_mut(), NetDevice::as_raw);
        // SAFETY: The port is valid, the netdev is valid or null, and the lookup returns a reference.
        unsafe {
            GidAttr::from_lookup(bindings::rdma_find_gid_by_port(
                device,
                &gid,
                kind,
                self.number(),
                netdev,
            ))
        }
    }
}
