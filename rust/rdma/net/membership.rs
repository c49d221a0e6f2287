// SPDX-License-Identifier: GPL-2.0

//! Membership of IP multicast groups, which IGMP and MLD announce.
//!
//! C headers: `include/linux/igmp.h`, `include/net/addrconf.h`

use super::{Net, NetDevice};
use crate::bindings;
use core::net::IpAddr;
use kernel::{prelude::*, sync::aref::ARef, types::ScopeGuard};

/// One count on a device's membership of a group. Making and dropping it take the RTNL.
pub struct Membership {
    net: ARef<Net>,
    index: u32,
    /// Tells the device from a later one with its index, without delaying its removal.
    identity: usize,
    group: IpAddr,
}

fn lock_rtnl() -> impl Sized {
    // SAFETY: The caller may sleep.
    unsafe { bindings::rtnl_lock() };
    // SAFETY: The lock has just been taken.
    ScopeGuard::new(|| unsafe { bindings::rtnl_unlock() })
}

impl Membership {
    /// Joins `group` on the device with this index.
    pub fn join(net: &Net, index: u32, group: IpAddr) -> Result<Self> {
        let _rtnl = lock_rtnl();
        let device = NetDevice::with_index(net, index).ok_or(ENODEV)?;
        match group {
            // SAFETY: The RTNL keeps the `in_device` and its list of groups.
            IpAddr::V4(group) => unsafe {
                let (inet, group) = ((*device.as_raw()).ip_ptr, group.to_bits().to_be());
                if inet.is_null() {
                    return Err(ENODEV);
                }
                bindings::ip_mc_inc_group(inet, group);
                // That reports no failure, so look. A new group is at the head of the list.
                let mut entry = (*inet).mc_list;
                while !entry.is_null() && (*entry).multiaddr != group {
                    entry = (*entry).__bindgen_anon_1.next;
                }
                if entry.is_null() {
                    return Err(ENOMEM);
                }
            },
            #[cfg(CONFIG_IPV6)]
            // SAFETY: The device and the address are valid.
            IpAddr::V6(group) => kernel::error::to_result(unsafe {
                bindings::ipv6_dev_mc_inc(device.as_raw(), &super::ipv6_to_c(group))
            })?,
            #[cfg(not(CONFIG_IPV6))]
            IpAddr::V6(_) => return Err(EAFNOSUPPORT),
        }
        Ok(Self {
            net: net.into(),
            index,
            identity: device.as_raw().addr(),
            group,
        })
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let _rtnl = lock_rtnl();
        let device = NetDevice::with_index(&self.net, self.index);
        let Some(device) = device.filter(|device| device.as_raw().addr() == self.identity) else {
            return;
        };
        match self.group {
            // SAFETY: The RTNL keeps the `in_device`.
            IpAddr::V4(group) => unsafe {
                let inet = (*device.as_raw()).ip_ptr;
                if !inet.is_null() {
                    bindings::ip_mc_dec_group(inet, group.to_bits().to_be());
                }
            },
            #[cfg(CONFIG_IPV6)]
            // SAFETY: The device and the address are valid.
            IpAddr::V6(group) => unsafe {
                bindings::ipv6_dev_mc_dec(device.as_raw(), &super::ipv6_to_c(group));
            },
            #[cfg(not(CONFIG_IPV6))]
            IpAddr::V6(_) => {}
        }
    }
}
