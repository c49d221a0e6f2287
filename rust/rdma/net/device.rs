// SPDX-License-Identifier: GPL-2.0

//! Network devices.
//!
//! C header: `include/linux/netdevice.h`

use super::{ipv6_from_c, Net};
use crate::{bindings, device::Port, gid, GidAttr};
use core::{
    net::{IpAddr, Ipv4Addr},
    ptr::{self, NonNull},
};
use kernel::{
    error::from_err_ptr,
    prelude::*,
    sync::{
        aref::{ARef, AlwaysRefCounted},
        rcu,
    },
    types::Opaque,
};
use proto::Gid;

/// A network device, `struct net_device`. A reference delays its removal, so none is kept long.
///
/// # Invariants
///
/// The device is referenced, or was found under an RCU read lock that is still held.
#[repr(transparent)]
pub struct NetDevice(Opaque<bindings::net_device>);

// SAFETY: A device may be used and released from any thread.
unsafe impl Send for NetDevice {}
// SAFETY: Shared access reads single words, as the network stack does without a lock.
unsafe impl Sync for NetDevice {}

// SAFETY: These are the device's own counting functions.
unsafe impl AlwaysRefCounted for NetDevice {
    fn inc_ref(&self) {
        // SAFETY: Removal waits for a grace period, and then for references.
        unsafe { bindings::dev_hold(self.as_raw()) }
    }

    unsafe fn dec_ref(this: NonNull<Self>) {
        // SAFETY: The caller gives up a reference that it owns.
        unsafe { bindings::dev_put(this.as_ptr().cast()) }
    }
}

impl NetDevice {
    /// # Safety
    ///
    /// `raw` must be null, or meet the invariant for `'a`.
    pub(crate) unsafe fn from_raw<'a>(raw: *const bindings::net_device) -> Option<&'a Self> {
        // SAFETY: `Self` is transparent, and the caller vouches for the invariant.
        unsafe { raw.cast::<Self>().as_ref() }
    }

    /// # Safety
    ///
    /// `raw` must be null, or a reference that the caller owns.
    unsafe fn from_lookup(raw: *mut bindings::net_device) -> Option<ARef<Self>> {
        // SAFETY: The caller hands over the reference.
        NonNull::new(raw).map(|device| unsafe { ARef::from_raw(device.cast()) })
    }

    /// The device with an index.
    pub fn with_index(net: &Net, index: u32) -> Option<ARef<Self>> {
        // SAFETY: The namespace is valid, and the lookup returns a reference.
        unsafe { Self::from_lookup(bindings::dev_get_by_index(net.as_raw(), index as c_int)) }
    }

    /// The device that a RoCE or iWARP port runs on.
    pub fn of_port(port: Port<'_>) -> Option<ARef<Self>> {
        let device = port.device().as_raw();
        // SAFETY: The port is valid, and the lookup returns a reference.
        unsafe { Self::from_lookup(bindings::ib_device_get_netdev(device, port.number())) }
    }

    /// The device that has a GID entry's address, unless that has been deleted.
    pub fn of_gid(entry: &GidAttr) -> Option<ARef<Self>> {
        let _rcu = rcu::read_lock();
        // SAFETY: The entry is valid, and the read lock is held.
        let raw = from_err_ptr(unsafe { bindings::rdma_read_gid_attr_ndev_rcu(entry.as_raw()) });
        // SAFETY: It was found under the read lock.
        unsafe { Self::from_raw(raw.ok()?) }.map(ARef::from)
    }

    /// The IPoIB device on `port` that has this P_Key, GID and address.
    pub fn of_ipoib(
        port: Port<'_>,
        pkey: u16,
        gid: Option<Gid>,
        address: &proto::cma::Addr,
    ) -> Option<ARef<Self>> {
        let (gid, address) = (gid.map(gid::to_c), crate::cma::address::to_c(address));
        // SAFETY: The port is valid, the GID may be null, and the lookup returns a reference.
        unsafe {
            Self::from_lookup(bindings::ib_get_net_dev_by_params(
                port.device().as_raw(),
                port.number(),
                pkey,
                gid.as_ref().map_or(ptr::null(), ptr::from_ref),
                ptr::from_ref(&address).cast(),
            ))
        }
    }

    /// The C structure.
    pub fn as_raw(&self) -> *mut bindings::net_device {
        self.0.get()
    }

    /// The namespace that the device is in, unless that is being torn down.
    pub fn namespace(&self) -> Option<ARef<Net>> {
        let _rcu = rcu::read_lock();
        // SAFETY: The read lock keeps the namespace in memory while a reference is tried for.
        let net = unsafe { bindings::maybe_get_net(bindings::dev_net_rcu(self.as_raw())) };
        // SAFETY: That gave a reference.
        NonNull::new(net).map(|net| unsafe { ARef::from_raw(net.cast()) })
    }

    /// Whether the device is in `net`.
    pub fn is_in(&self, net: &Net) -> bool {
        let _rcu = rcu::read_lock();
        // SAFETY: The device is valid, and the read lock is held.
        unsafe { bindings::dev_net_rcu(self.as_raw()) == net.as_raw() }
    }

    /// The interface index.
    pub fn index(&self) -> u32 {
        // SAFETY: The device is valid.
        unsafe { (&raw const (*self.as_raw()).ifindex).read_volatile() as u32 }
    }

    fn has_flag(&self, flag: u32) -> bool {
        // SAFETY: The device is valid.
        unsafe { (&raw const (*self.as_raw()).flags).read_volatile() & flag != 0 }
    }

    /// Whether the administrator has brought it up.
    pub fn is_up(&self) -> bool {
        self.has_flag(bindings::IFF_UP)
    }

    /// Whether this is `lo`.
    pub fn is_loopback(&self) -> bool {
        self.has_flag(bindings::IFF_LOOPBACK)
    }

    /// The largest InfiniBand MTU, as its code, whose RoCE packets fit the link.
    pub fn roce_mtu(&self) -> Option<u8> {
        // SAFETY: The device is valid.
        let code = unsafe {
            bindings::iboe_get_mtu((&raw const (*self.as_raw()).mtu).read_volatile() as c_int)
        };
        (code != 0).then_some(code as u8)
    }

    /// For a VLAN, the device that carries it.
    pub fn vlan_parent(&self) -> Option<&Self> {
        // SAFETY: The device is valid, and a VLAN holds its parent until it is freed.
        unsafe { Self::from_raw(bindings::rdma_vlan_dev_real_dev(self.as_raw())) }
    }

    /// Whether the two are the same device, or one is a VLAN on the other.
    pub fn shares_wire_with(&self, other: &Self) -> bool {
        self == other || self.vlan_parent() == Some(other) || other.vlan_parent() == Some(self)
    }

    /// The link-layer priority, which RoCE calls the service level, of packets with this TOS.
    pub fn service_level(&self, tos: u8) -> u8 {
        let _rcu = rcu::read_lock();
        // SAFETY: The device is valid, and the read lock is held.
        let lower = || unsafe { Self::from_raw(bindings::netdev_first_lower_rcu(self.as_raw())) };
        let device = match self.vlan_parent() {
            Some(_) => self,
            None => lower().unwrap_or(self),
        };
        let parent = device.vlan_parent();
        let wire = parent.unwrap_or(device).as_raw();
        // SAFETY: The devices are valid, and only a VLAN is asked for its egress map.
        unsafe {
            let priority = bindings::rt_tos2priority(tos);
            if (*wire).num_tc != 0 {
                bindings::netdev_get_prio_tc_map(wire, priority) as u8
            } else if parent.is_some() {
                bindings::vlan_egress_priority(device.as_raw(), priority) as u8
            } else {
                0
            }
        }
    }

    /// The MAC address that the neighbour table has for `ip` on this device.
    pub fn neighbour_mac(&self, ip: IpAddr) -> Option<[u8; 6]> {
        let mut address = [0; bindings::MAX_ADDR_LEN as usize];
        // SAFETY: Each key has its table's size. The lookup gives a reference, which is released
        // last, and no link address is longer than the buffer.
        unsafe {
            let neighbour = match ip {
                IpAddr::V4(ip) => bindings::arp_lookup(self.as_raw(), ip.to_bits().to_be()),
                IpAddr::V6(ip) => bindings::ndisc_lookup(self.as_raw(), &super::ipv6_to_c(ip)),
            };
            bindings::neigh_ha_snapshot(address.as_mut_ptr(), NonNull::new(neighbour)?.as_ptr());
            bindings::neigh_release(neighbour);
        }
        address.first_chunk().copied()
    }

    /// The neighbour that takes packets from `local` to `peer`, if they leave by this device.
    pub fn next_hop(&self, net: &Net, local: IpAddr, peer: IpAddr) -> Option<IpAddr> {
        match (local, peer) {
            (IpAddr::V4(local), IpAddr::V4(peer)) => self.next_hop_v4(net, local, peer),
            #[cfg(CONFIG_IPV6)]
            (IpAddr::V6(local), IpAddr::V6(peer)) if super::has_ipv6() => {
                self.next_hop_v6(net, local, peer)
            }
            _ => None,
        }
    }

    fn next_hop_v4(&self, net: &Net, local: Ipv4Addr, peer: Ipv4Addr) -> Option<IpAddr> {
        let [from, to] = [local, peer].map(|ip| ip.to_bits().to_be());
        let _rcu = rcu::read_lock();
        // SAFETY: The namespace is valid, and the read lock keeps the result.
        let hop =
            unsafe { bindings::fib_lookup_nexthop(net.as_raw(), self.index() as c_int, from, to) };
        // SAFETY: As above. The fields read never change, and the family names the union's member.
        unsafe {
            if hop.is_null() || (*hop).nhc_dev != self.as_raw() {
                return None;
            }
            Some(match u32::from((*hop).nhc_gw_family) {
                bindings::AF_INET => (*hop).nhc_gw.ipv4.to_ne_bytes().into(),
                bindings::AF_INET6 => ipv6_from_c((*hop).nhc_gw.ipv6).into(),
                _ => peer.into(),
            })
        }
    }

    #[cfg(CONFIG_IPV6)]
    fn next_hop_v6(
        &self,
        net: &Net,
        local: core::net::Ipv6Addr,
        peer: core::net::Ipv6Addr,
    ) -> Option<IpAddr> {
        let [from, to] = [local, peer].map(super::ipv6_to_c);
        let (index, strict) = (self.index() as c_int, peer.is_unicast_link_local().into());
        // SAFETY: The namespace and the addresses are valid, the caller has checked that IPv6 has
        // its tables, and no packet is needed.
        let route =
            unsafe { bindings::rt6_lookup(net.as_raw(), &to, &from, index, ptr::null(), strict) };
        if route.is_null() {
            return None;
        }
        let _rcu = rcu::read_lock();
        // SAFETY: The lookup gave a reference to the route, which is released last. The read lock
        // keeps its `inet6_dev`.
        let (device, gateway) = unsafe {
            let inet6 = (&raw const (*route).rt6i_idev).read_volatile();
            let device = if inet6.is_null() {
                ptr::null_mut()
            } else {
                (*inet6).dev
            };
            let gateway = ipv6_from_c((*route).rt6i_gateway);
            bindings::dst_release(&raw mut (*route).dst);
            (device, gateway)
        };
        (device == self.as_raw()).then_some(
            if gateway.is_unspecified() {
                peer
            } else {
                gateway
            }
            .into(),
        )
    }
}

impl PartialEq for NetDevice {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self, other)
    }
}
