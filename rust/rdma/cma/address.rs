// SPDX-License-Identifier: GPL-2.0

//! Socket addresses and link-layer addresses, as C holds them.
//!
//! C headers: `include/rdma/ib.h`, `include/rdma/ib_addr.h`

use crate::{
    bindings,
    net::{ipv6_from_c, ipv6_to_c, Net, NetDevice},
};
use core::{
    net::{SocketAddr, SocketAddrV6},
    ptr,
};
use kernel::{error::to_result, prelude::*};
use proto::{
    cma::{Addr, IbAddr},
    Gid,
};

/// Room for an address of any of the three families.
#[repr(C)]
#[derive(Clone, Copy)]
pub union Sockaddr {
    v4: bindings::sockaddr_in,
    v6: bindings::sockaddr_in6,
    ib: bindings::sockaddr_ib,
}

/// An address as C holds it, padded with zeros.
pub fn to_c(address: &Addr) -> Sockaddr {
    let mut raw = Sockaddr {
        ib: Default::default(),
    };
    match address {
        Addr::Ip(SocketAddr::V4(v4)) => {
            raw.v4.sin_family = bindings::AF_INET as u16;
            raw.v4.sin_port = v4.port().to_be();
            raw.v4.sin_addr.s_addr = v4.ip().to_bits().to_be();
        }
        Addr::Ip(SocketAddr::V6(v6)) => {
            raw.v6 = bindings::sockaddr_in6 {
                sin6_family: bindings::AF_INET6 as u16,
                sin6_port: v6.port().to_be(),
                sin6_flowinfo: v6.flowinfo().to_be(),
                sin6_addr: ipv6_to_c(*v6.ip()),
                sin6_scope_id: v6.scope_id(),
            }
        }
        Addr::Ib(ib) => {
            raw.ib.sib_family = bindings::AF_IB as u16;
            raw.ib.sib_pkey = ib.pkey.to_be();
            raw.ib.sib_flowinfo = ib.flow_info.to_be();
            raw.ib.sib_addr.ib_u.uib_addr8 = ib.gid;
            raw.ib.sib_sid = ib.service.to_be();
            raw.ib.sib_sid_mask = ib.service_mask.to_be();
            raw.ib.sib_scope_id = ib.scope;
        }
    }
    raw
}

/// Reads an address from C. Null and `AF_UNSPEC` give `None`; other families, `EAFNOSUPPORT`.
///
/// # Safety
///
/// `raw` must be null, or readable for as many bytes as its family implies.
pub unsafe fn from_c(raw: *const bindings::sockaddr) -> Result<Option<Addr>> {
    if raw.is_null() {
        return Ok(None);
    }
    // SAFETY: Every address starts with its family.
    let family = unsafe { raw.cast::<u16>().read_unaligned() };
    Ok(Some(match u32::from(family) {
        bindings::AF_UNSPEC => return Ok(None),
        bindings::AF_INET => {
            // SAFETY: The family implies the type.
            let v4 = unsafe { raw.cast::<bindings::sockaddr_in>().read_unaligned() };
            Addr::Ip((v4.sin_addr.s_addr.to_ne_bytes(), u16::from_be(v4.sin_port)).into())
        }
        bindings::AF_INET6 => {
            // SAFETY: The family implies the type.
            let v6 = unsafe { raw.cast::<bindings::sockaddr_in6>().read_unaligned() };
            let (port, flow) = (u16::from_be(v6.sin6_port), u32::from_be(v6.sin6_flowinfo));
            Addr::Ip(
                SocketAddrV6::new(ipv6_from_c(v6.sin6_addr), port, flow, v6.sin6_scope_id).into(),
            )
        }
        bindings::AF_IB => {
            // SAFETY: The family implies the type.
            let ib = unsafe { raw.cast::<bindings::sockaddr_ib>().read_unaligned() };
            Addr::Ib(IbAddr {
                // SAFETY: Every member of the union is the same 16 bytes.
                gid: unsafe { ib.sib_addr.ib_u.uib_addr8 },
                pkey: u16::from_be(ib.sib_pkey),
                flow_info: u32::from_be(ib.sib_flowinfo),
                service: u64::from_be(ib.sib_sid),
                service_mask: u64::from_be(ib.sib_sid_mask),
                scope: ib.sib_scope_id,
            })
        }
        _ => return Err(EAFNOSUPPORT),
    }))
}

/// The address in a `sockaddr_storage`, if it has one.
///
/// # Safety
///
/// `storage` must be readable.
pub(super) unsafe fn load(storage: *const bindings::__kernel_sockaddr_storage) -> Option<Addr> {
    // SAFETY: The storage is large enough for every family.
    unsafe { from_c(storage.cast()) }.ok().flatten()
}

/// # Safety
///
/// `storage` must be writable.
pub(super) unsafe fn store(storage: *mut bindings::__kernel_sockaddr_storage, address: &Addr) {
    // SAFETY: The storage is large enough, and aligned, for every family.
    unsafe { storage.cast::<Sockaddr>().write(to_c(address)) }
}

type Hardware = [u8; bindings::MAX_ADDR_LEN as usize];

/// The link under a connection: the values in a `struct rdma_dev_addr`.
#[derive(Clone, Copy, Default)]
pub struct Link {
    /// Our link-layer address.
    pub source: Hardware,
    /// That of the next hop.
    pub destination: Hardware,
    broadcast: Hardware,
    hardware_type: u16,
    /// The netdev's index, or zero for none.
    pub interface: u32,
    network: bindings::rdma_network_type,
    /// The route's TTL.
    pub hop_limit: u8,
}

impl Link {
    /// # Safety
    ///
    /// `raw` must be readable.
    pub(super) unsafe fn load(raw: *const bindings::rdma_dev_addr) -> Self {
        // SAFETY: As the caller promises.
        let raw = unsafe { &*raw };
        Self {
            source: raw.src_dev_addr,
            destination: raw.dst_dev_addr,
            broadcast: raw.broadcast,
            hardware_type: raw.dev_type,
            interface: raw.bound_dev_if as u32,
            network: raw.network,
            hop_limit: raw.hoplimit as u8,
        }
    }

    /// # Safety
    ///
    /// `raw` must be writable.
    pub(super) unsafe fn store(&self, raw: *mut bindings::rdma_dev_addr) {
        // SAFETY: As the caller promises.
        unsafe {
            (*raw).src_dev_addr = self.source;
            (*raw).dst_dev_addr = self.destination;
            (*raw).broadcast = self.broadcast;
            (*raw).dev_type = self.hardware_type;
            (*raw).bound_dev_if = self.interface as c_int;
            (*raw).network = self.network;
            (*raw).hoplimit = self.hop_limit.into();
        }
    }

    /// The link that has the local `address`: on the interface of its scope, if it has one.
    pub fn of_address(net: &Net, address: &Addr) -> Result<Self> {
        if let Addr::Ib(ib) = address {
            return Ok(Self::native(Gid(ib.gid), ib.pkey));
        }
        if address.ip().is_some_and(|ip| ip.is_ipv6()) && !crate::net::has_ipv6() {
            return Err(EADDRNOTAVAIL);
        }
        let mut raw = bindings::rdma_dev_addr {
            net: net.as_raw(),
            bound_dev_if: address.link().unwrap_or(0) as c_int,
            ..Default::default()
        };
        // SAFETY: The address is whole, and `raw` has a valid namespace.
        to_result(unsafe {
            bindings::rdma_translate_ip(ptr::from_ref(&to_c(address)).cast(), &mut raw)
        })?;
        // SAFETY: It is a local.
        Ok(unsafe { Self::load(&raw) })
    }

    /// The link of a netdev.
    pub fn of_netdev(netdev: &NetDevice) -> Self {
        let mut raw = bindings::rdma_dev_addr::default();
        // SAFETY: The device is valid, and `raw` is a local.
        unsafe {
            bindings::rdma_copy_src_l2_addr(&mut raw, netdev.as_raw());
            Self::load(&raw)
        }
    }

    /// A link that has no netdev.
    pub fn native(source: Gid, pkey: u16) -> Self {
        let mut link = Self {
            hardware_type: bindings::ARPHRD_INFINIBAND as u16,
            ..Self::default()
        };
        let range = link.gid_range();
        link.source[range].copy_from_slice(&source.0);
        link.set_pkey(pkey);
        link
    }

    /// Whether the link layer is InfiniBand.
    pub fn is_infiniband(&self) -> bool {
        u32::from(self.hardware_type) == bindings::ARPHRD_INFINIBAND
    }

    /// Whether the next hop is an IP router.
    pub fn is_routed(&self) -> bool {
        matches!(
            self.network,
            bindings::RDMA_NETWORK_IPV4 | bindings::RDMA_NETWORK_IPV6
        )
    }

    /// An IPoIB address starts with a QP number.
    fn gid_range(&self) -> core::ops::Range<usize> {
        if self.is_infiniband() {
            4..20
        } else {
            0..16
        }
    }

    fn gid_in(&self, address: &Hardware) -> Gid {
        let mut gid = Gid([0; 16]);
        gid.0.copy_from_slice(&address[self.gid_range()]);
        gid
    }

    /// Our GID, except on RoCE.
    pub fn source_gid(&self) -> Gid {
        self.gid_in(&self.source)
    }

    /// The peer's GID, except on RoCE.
    pub fn destination_gid(&self) -> Gid {
        self.gid_in(&self.destination)
    }

    /// Sets the peer's GID.
    pub fn set_destination_gid(&mut self, gid: Gid) {
        let range = self.gid_range();
        self.destination[range].copy_from_slice(&gid.0);
    }

    /// The next hop's MAC address, on Ethernet.
    pub fn destination_mac(&self) -> [u8; 6] {
        let [a, b, c, d, e, f, ..] = self.destination;
        [a, b, c, d, e, f]
    }

    /// The IPoIB broadcast group.
    pub fn broadcast_gid(&self) -> Gid {
        self.gid_in(&self.broadcast)
    }

    /// The partition, which IPoIB keeps in its broadcast group.
    pub fn pkey(&self) -> u16 {
        u16::from_be_bytes([self.broadcast[8], self.broadcast[9]])
    }

    /// Sets the partition.
    pub fn set_pkey(&mut self, pkey: u16) {
        [self.broadcast[8], self.broadcast[9]] = pkey.to_be_bytes();
    }
}
