// SPDX-License-Identifier: GPL-2.0

//! The multicast GID that stands for a group's address.

use core::net::IpAddr;

use super::{Addr, PortSpace};
use crate::Gid;

/// The group's GID on InfiniBand, on a link whose broadcast group is `broadcast` (RFC 4391).
///
/// A wildcard gives the zero GID, which asks the subnet administrator to assign one.
pub fn infiniband_gid(group: &Addr, broadcast: &Gid, space: Option<PortSpace>) -> Gid {
    if group.is_wildcard() {
        return Gid([0; 16]);
    }
    let address = u128::from_be_bytes(group.gid().0);
    let assigned = (address >> 96) & 0xfff0_ffff == 0xff10_a01b;
    let (version, group_bits) = match group.ip() {
        Some(IpAddr::V4(_)) => (0x40, 28),
        Some(IpAddr::V6(_)) if !assigned => (0x60, 80),
        _ => return group.gid(),
    };
    // The UDP space has a signature of its own, so that IPoIB does not receive its traffic.
    let signature = if space == Some(PortSpace::Udp) {
        0x01
    } else {
        0x1b
    };
    let [_, scope, _, _, pkey_high, pkey_low, ..] = broadcast.0;
    let prefix = [
        0xff,
        0x10 | scope & 0xf,
        version,
        signature,
        pkey_high,
        pkey_low,
        0,
        0,
    ];
    let prefix = u128::from(u64::from_be_bytes(prefix)) << 64;
    Gid((prefix | address & ((1 << group_bits) - 1)).to_be_bytes())
}

/// The group's GID on RoCE. Version 1 has no IP header, so it needs a GID that looks multicast.
pub fn roce_gid(group: &Addr, version_2: bool) -> Gid {
    let mut gid = group.gid();
    if !version_2 && matches!(group.ip(), Some(IpAddr::V4(_))) {
        let [first, second, ..] = &mut gid.0;
        (*first, *second) = (0xff, 0x0e);
    }
    gid
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cma::addr;
    use core::net::Ipv6Addr;

    fn gid(text: &str) -> Gid {
        Gid(text.parse::<Ipv6Addr>().unwrap().octets())
    }

    #[test]
    fn infiniband_groups_take_scope_and_partition_from_the_link() {
        let broadcast = gid("ff12:401b:8001::ffff:ffff");
        for (group, space, expected) in [
            ("239.1.2.3:0", PortSpace::Ipoib, "ff12:401b:8001::f01:203"),
            ("239.1.2.3:0", PortSpace::Udp, "ff12:4001:8001::f01:203"),
            (
                "[ff05:1:2:3:4:5:6:7]:0",
                PortSpace::Ipoib,
                "ff12:601b:8001:3:4:5:6:7",
            ),
            ("[ff12:a01b:fe80::9]:0", PortSpace::Udp, "ff12:a01b:fe80::9"),
            ("0.0.0.0:0", PortSpace::Udp, "::"),
        ] {
            assert_eq!(
                infiniband_gid(&addr(group), &broadcast, Some(space)),
                gid(expected)
            );
        }
    }

    #[test]
    fn roce_groups_are_their_ip_addresses() {
        assert_eq!(
            roce_gid(&addr("239.1.2.3:0"), true),
            gid("::ffff:239.1.2.3")
        );
        assert_eq!(
            roce_gid(&addr("239.1.2.3:0"), false),
            gid("ff0e::ffff:239.1.2.3")
        );
        assert_eq!(roce_gid(&addr("[ff05::3]:0"), true), gid("ff05::3"));
    }
}
