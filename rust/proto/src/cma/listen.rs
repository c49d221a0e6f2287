// SPDX-License-Identifier: GPL-2.0

//! Which listener gets a request.

use core::net::IpAddr;

use super::{
    port::{Claim, Role},
    Addr, Family,
};

/// Where a listener takes requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// On every device.
    Everywhere,
    /// On one device.
    Device(Place),
}

/// A place where requests arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// The RDMA device's index.
    pub device: u32,
    /// Its port.
    pub port: u32,
    /// The netdev's index, or zero for none.
    pub interface: u32,
}

/// Why a request is not for a listener, from the widest miss to the nearest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Miss {
    /// The id does not listen.
    NotListening,
    /// It listens on another address, or for another family.
    Address,
    /// It listens on another device, port or link.
    Device,
}

/// Whether `ip` can be one end of a connection over a netdev, which may be `lo`.
pub fn is_host(ip: IpAddr, on_lo: bool) -> bool {
    let broadcast = matches!(ip, IpAddr::V4(v4) if v4.is_broadcast());
    !(ip.is_unspecified() || ip.is_multicast() || broadcast) && (on_lo || !ip.is_loopback())
}

/// Decides whether the holder of `claim` gets a request that arrived at `place`.
///
/// `wanted` is the address in the request's IP header, which a native request lacks.
pub fn admit(claim: &Claim, place: &Place, wanted: Option<&Addr>) -> Result<(), Miss> {
    let Role::Listening(reach) = &claim.role else {
        return Err(Miss::NotListening);
    };
    let bound = &claim.source;
    let addressed = match wanted.map(Addr::host) {
        _ if bound.family == Family::Ib => true,
        None => false,
        Some(host) if bound.wildcard => !claim.family_only || host.family == bound.family,
        Some(host) => host.family == bound.family && host.octets == bound.octets,
    };
    if !addressed {
        return Err(Miss::Address);
    }

    let Reach::Device(home) = reach else {
        return Ok(());
    };
    // Any port of the device may carry a routable address.
    let near = match wanted {
        None => home.port == place.port,
        Some(addr) => addr.link().is_none() || [0, place.interface].contains(&home.interface),
    };
    if home.device == place.device && near {
        Ok(())
    } else {
        Err(Miss::Device)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cma::addr;

    const HERE: Place = Place {
        device: 1,
        port: 1,
        interface: 5,
    };

    fn listener(source: Addr, reach: Reach) -> Claim {
        Claim {
            source: source.host(),
            role: Role::Listening(reach),
            reusable: false,
            family_only: true,
        }
    }

    fn ask(claim: &Claim, place: Place, wanted: &str) -> Result<(), Miss> {
        admit(claim, &place, Some(&addr(wanted)))
    }

    #[test]
    fn a_header_must_name_hosts() {
        for text in [
            "0.0.0.0",
            "224.0.0.1",
            "255.255.255.255",
            "127.0.0.1",
            "::",
            "::1",
            "ff02::1",
        ] {
            assert!(!is_host(text.parse().unwrap(), false), "{text}");
        }
        assert!(is_host("10.0.0.1".parse().unwrap(), false));
        assert!(is_host("127.0.0.1".parse().unwrap(), true));
    }

    #[test]
    fn an_ipv6_wildcard_takes_ipv4_unless_family_only() {
        let mut claim = listener(addr("[::]:1"), Reach::Everywhere);
        assert_eq!(ask(&claim, HERE, "[fd00::1]:1"), Ok(()));
        assert_eq!(ask(&claim, HERE, "10.0.0.1:1"), Err(Miss::Address));
        claim.family_only = false;
        assert_eq!(ask(&claim, HERE, "10.0.0.1:1"), Ok(()));
        assert_eq!(admit(&claim, &HERE, None), Err(Miss::Address));
    }

    #[test]
    fn a_bound_listener_takes_its_address_on_any_port_of_its_device() {
        let claim = listener(addr("10.0.0.1:1"), Reach::Device(HERE));
        let other_port = Place {
            port: 2,
            interface: 6,
            ..HERE
        };
        assert_eq!(ask(&claim, other_port, "10.0.0.1:1"), Ok(()));
        assert_eq!(ask(&claim, HERE, "10.0.0.2:1"), Err(Miss::Address));
        assert_eq!(
            ask(&claim, Place { device: 2, ..HERE }, "10.0.0.1:1"),
            Err(Miss::Device)
        );
        let bound = Claim {
            role: Role::Bound,
            ..claim
        };
        assert_eq!(ask(&bound, HERE, "10.0.0.1:1"), Err(Miss::NotListening));
    }

    #[test]
    fn a_link_local_listener_keeps_to_its_link() {
        let claim = listener(addr("[fe80::1%5]:1"), Reach::Device(HERE));
        assert_eq!(ask(&claim, HERE, "[fe80::1]:1"), Ok(()));
        assert_eq!(
            ask(
                &claim,
                Place {
                    interface: 6,
                    ..HERE
                },
                "[fe80::1]:1"
            ),
            Err(Miss::Device)
        );
    }

    #[test]
    fn a_native_listener_keeps_to_its_port() {
        let claim = listener(Addr::wildcard(Family::Ib), Reach::Device(HERE));
        assert_eq!(admit(&claim, &HERE, None), Ok(()));
        assert_eq!(
            admit(&claim, &Place { port: 2, ..HERE }, None),
            Err(Miss::Device)
        );
        assert_eq!(ask(&claim, HERE, "10.0.0.1:1"), Ok(()));
    }
}
