// SPDX-License-Identifier: GPL-2.0

//! The three kinds of address that an id can have.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use crate::Gid;

/// An address family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// `AF_INET`.
    V4,
    /// `AF_INET6`.
    V6,
    /// `AF_IB`.
    Ib,
}

/// A native InfiniBand address. Numbers are in host order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IbAddr {
    /// The port's GID.
    pub gid: [u8; 16],
    /// The partition.
    pub pkey: u16,
    /// Traffic class and flow label, laid out as in IPv6.
    pub flow_info: u32,
    /// The service id, whose low 16 bits act as a port number.
    pub service: u64,
    /// The bits of `service` that the caller has chosen.
    pub service_mask: u64,
    /// Carried for the caller and never interpreted.
    pub scope: u64,
}

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addr {
    /// IPv4 or IPv6. The flow information is in host order.
    Ip(SocketAddr),
    /// Native InfiniBand.
    Ib(IbAddr),
}

impl Addr {
    /// The wildcard address of `family`, with no port.
    pub fn wildcard(family: Family) -> Self {
        match family {
            Family::V4 => Self::Ip((Ipv4Addr::UNSPECIFIED, 0).into()),
            Family::V6 => Self::Ip((Ipv6Addr::UNSPECIFIED, 0).into()),
            Family::Ib => Self::Ib(IbAddr::default()),
        }
    }

    /// The source to use towards `self` when the caller names none: the wildcard address, on the
    /// same link or in the same partition.
    pub fn default_source(&self) -> Self {
        match self {
            Self::Ip(SocketAddr::V4(_)) => Self::wildcard(Family::V4),
            Self::Ip(SocketAddr::V6(v6)) => {
                Self::Ip(SocketAddrV6::new(Ipv6Addr::UNSPECIFIED, 0, 0, v6.scope_id()).into())
            }
            Self::Ib(ib) => Self::Ib(IbAddr {
                pkey: ib.pkey,
                ..IbAddr::default()
            }),
        }
    }

    /// The address family.
    pub fn family(&self) -> Family {
        match self {
            Self::Ip(SocketAddr::V4(_)) => Family::V4,
            Self::Ip(SocketAddr::V6(_)) => Family::V6,
            Self::Ib(_) => Family::Ib,
        }
    }

    /// The port number, or zero for none.
    pub fn port(&self) -> u16 {
        match self {
            Self::Ip(ip) => ip.port(),
            Self::Ib(ib) => (ib.service & ib.service_mask) as u16,
        }
    }

    /// The same address with its port number fixed.
    pub fn with_port(mut self, port: u16) -> Self {
        match &mut self {
            Self::Ip(ip) => ip.set_port(port),
            Self::Ib(ib) => {
                ib.service = (ib.service & ib.service_mask) | u64::from(port);
                ib.service_mask = u64::MAX;
            }
        }
        self
    }

    /// The same port on the family's loopback address.
    pub fn on_loopback(mut self) -> Self {
        match &mut self {
            Self::Ip(SocketAddr::V4(v4)) => v4.set_ip(Ipv4Addr::LOCALHOST),
            Self::Ip(SocketAddr::V6(v6)) => v6.set_ip(Ipv6Addr::LOCALHOST),
            Self::Ib(ib) => ib.gid = Ipv6Addr::LOCALHOST.octets(),
        }
        self
    }

    /// The same port, flow and scope, at the IP address of `other`.
    pub fn on_host_of(mut self, other: &Self) -> Self {
        if let (Self::Ip(own), Self::Ip(other)) = (&mut self, other) {
            own.set_ip(other.ip());
        }
        self
    }

    /// Turns an IPv4-mapped IPv6 address, as a dual-stack socket reports it, back into IPv4.
    pub fn unmapped(self) -> Self {
        match self {
            Self::Ip(ip) if ip.is_ipv6() && ip.ip().to_canonical().is_ipv4() => {
                Self::Ip((ip.ip().to_canonical(), ip.port()).into())
            }
            other => other,
        }
    }

    /// The IP address, unless this is a native one.
    pub fn ip(&self) -> Option<IpAddr> {
        match self {
            Self::Ip(ip) => Some(ip.ip()),
            Self::Ib(_) => None,
        }
    }

    /// The GID that stands for this address: on RoCE, the IP address itself.
    pub fn gid(&self) -> Gid {
        Gid(self.bits().to_be_bytes())
    }

    /// As a number, it moves and compares in words rather than bytes.
    fn bits(&self) -> u128 {
        match self {
            Self::Ip(SocketAddr::V4(v4)) => (0xffff << 32) | u128::from(v4.ip().to_bits()),
            Self::Ip(SocketAddr::V6(v6)) => v6.ip().to_bits(),
            Self::Ib(ib) => u128::from_be_bytes(ib.gid),
        }
    }

    /// Traffic class and flow label. IPv4 has neither.
    pub fn flow_info(&self) -> u32 {
        match self {
            Self::Ip(SocketAddr::V4(_)) => 0,
            Self::Ip(SocketAddr::V6(v6)) => v6.flowinfo(),
            Self::Ib(ib) => ib.flow_info,
        }
    }

    /// For an address that means something on one link only, that link's interface index, which is
    /// zero if the caller gave none.
    pub fn link(&self) -> Option<u32> {
        let Self::Ip(SocketAddr::V6(v6)) = self else {
            return None;
        };
        let [first, ..] = v6.ip().segments();
        let link_local = first & 0xffc0 == 0xfe80 || first & 0xff0f == 0xff02;
        link_local.then_some(v6.scope_id())
    }

    /// Whether this names no host at all.
    pub fn is_unspecified(&self) -> bool {
        match self {
            Self::Ip(SocketAddr::V4(v4)) => v4.ip().to_bits() == 0,
            Self::Ip(SocketAddr::V6(v6)) => v6.ip().to_bits() == 0,
            Self::Ib(ib) => u128::from_be_bytes(ib.gid) == 0,
        }
    }

    /// Whether this is a loopback address.
    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Ip(SocketAddr::V4(v4)) => v4.ip().is_loopback(),
            Self::Ip(SocketAddr::V6(v6)) => v6.ip().to_bits() == 1,
            Self::Ib(ib) => u128::from_be_bytes(ib.gid) == 1,
        }
    }

    /// Whether this leaves the choice of interface open, as loopback addresses also do.
    pub fn is_wildcard(&self) -> bool {
        self.is_unspecified() || self.is_loopback()
    }

    /// The address without its port.
    pub fn host(&self) -> Host {
        Host {
            octets: self.bits().to_ne_bytes(),
            link: self.link().unwrap_or(0).to_ne_bytes(),
            family: self.family(),
            wildcard: self.is_wildcard(),
        }
    }
}

/// What identifies an address's host. It is packed, since every bound id keeps two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Host {
    pub(super) octets: [u8; 16],
    link: [u8; 4],
    pub(super) family: Family,
    pub(super) wildcard: bool,
}

impl Host {
    /// A number that tends to differ between the hosts of a network.
    pub fn digest(&self) -> usize {
        let bits = u128::from_ne_bytes(self.octets);
        (bits as u64 ^ (bits as u64 >> 8) ^ (bits >> 64) as u64) as usize
    }

    /// Whether the two can be the same host.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.wildcard || other.wildcard || self == other
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cma::addr;

    #[test]
    fn loopback_and_unspecified_are_wildcards() {
        for text in ["0.0.0.0:1", "127.9.0.1:1", "[::]:1", "[::1]:1"] {
            assert!(addr(text).is_wildcard(), "{text}");
        }
        for text in ["10.0.0.1:1", "[fd00::1]:1", "[::ffff:0.0.0.0]:1"] {
            assert!(!addr(text).is_wildcard(), "{text}");
        }
        assert!(Addr::wildcard(Family::Ib).on_loopback().is_loopback());
    }

    #[test]
    fn scope_tells_only_link_local_hosts_apart() {
        assert_ne!(addr("[fe80::1%2]:1").host(), addr("[fe80::1%3]:1").host());
        assert_eq!(addr("[fd00::1%2]:1").host(), addr("[fd00::1%3]:2").host());
        assert_eq!(addr("[fe80::1]:1").link(), Some(0));
    }

    #[test]
    fn mapped_addresses_become_ipv4() {
        assert_eq!(addr("[::ffff:10.0.0.1]:7").unmapped(), addr("10.0.0.1:7"));
        assert_eq!(addr("[fe80::1%2]:7").unmapped(), addr("[fe80::1%2]:7"));
    }

    #[test]
    fn a_native_port_is_the_masked_end_of_the_service_id() {
        let open = Addr::Ib(IbAddr {
            service: 0x0106_1234,
            service_mask: !0xffff,
            ..IbAddr::default()
        });
        assert_eq!(open.port(), 0);
        assert!(matches!(open.with_port(9), Addr::Ib(ib) if ib.service == 0x0106_0009));
    }
}
