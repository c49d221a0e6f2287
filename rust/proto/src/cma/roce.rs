// SPDX-License-Identifier: GPL-2.0

//! The parts of a RoCE path that no subnet administrator supplies.

use core::net::SocketAddr;

use super::Addr;

/// Ethernet has no partitions, so all is in the default one.
pub const PKEY: u16 = 0xffff;

/// The 20-bit flow label of a connection, from which both ends derive their UDP source port.
pub fn flow_label(source: &Addr, destination: &Addr) -> u32 {
    const LABEL_BITS: u32 = 0xf_ffff;
    match source {
        Addr::Ip(SocketAddr::V6(v6)) if v6.flowinfo() & LABEL_BITS != 0 => {
            v6.flowinfo() & LABEL_BITS
        }
        _ => (u32::from(source.port()) * 31 + u32::from(destination.port())) & LABEL_BITS,
    }
}

/// The packet lifetime for a QP whose consumer asked for `ack_timeout`.
///
/// Both are exponents, and an ACK takes two lifetimes. An ACK timeout of zero means "never".
pub fn packet_lifetime(ack_timeout: Option<u8>, default: u8) -> u8 {
    ack_timeout
        .and_then(|timeout| timeout.checked_sub(1))
        .unwrap_or(default)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cma::addr;
    use core::net::SocketAddrV6;

    #[test]
    fn the_label_comes_from_the_ports_unless_ipv6_has_one() {
        assert_eq!(
            flow_label(&addr("10.0.0.1:40000"), &addr("10.0.0.2:4420")),
            0x2_fd04
        );
        let labelled = SocketAddrV6::new("fd00::1".parse().unwrap(), 1, 0x0ab1_2345, 0);
        assert_eq!(
            flow_label(&Addr::Ip(labelled.into()), &addr("[fd00::2]:2")),
            0x1_2345
        );
        assert_eq!(flow_label(&addr("[fd00::1]:1"), &addr("[fd00::2]:2")), 33);
    }

    #[test]
    fn the_lifetime_is_half_the_ack_timeout() {
        assert_eq!(packet_lifetime(Some(14), 16), 13);
        assert_eq!(packet_lifetime(Some(0), 16), 16);
        assert_eq!(packet_lifetime(None, 16), 16);
    }
}
