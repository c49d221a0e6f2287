// SPDX-License-Identifier: GPL-2.0

//! Values from the wire, in host byte order.

use core::{cmp::Ordering, net::Ipv4Addr};

/// A communication id: one end's name for a connection or a SIDR request. Zero means none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CommId(pub u32);

impl CommId {
    /// Stands where an end has not named the connection.
    pub const NONE: Self = Self(0);
}

/// The GUID of a channel adapter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Guid(pub u64);

/// The address of a port. On RoCE it is an IPv6 address, or an IPv4 address mapped to one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gid(pub [u8; 16]);

/// As numbers, which is the order of the bytes without a call to `memcmp`.
impl Ord for Gid {
    fn cmp(&self, other: &Self) -> Ordering {
        u128::from_be_bytes(self.0).cmp(&u128::from_be_bytes(other.0))
    }
}

impl PartialOrd for Gid {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Gid {
    /// A GID from its subnet prefix and interface id.
    pub const fn new(prefix: u64, interface_id: u64) -> Self {
        Self((((prefix as u128) << 64) | interface_id as u128).to_be_bytes())
    }

    /// The upper half.
    pub const fn prefix(self) -> u64 {
        (u128::from_be_bytes(self.0) >> 64) as u64
    }

    /// The lower half.
    pub const fn interface_id(self) -> u64 {
        u128::from_be_bytes(self.0) as u64
    }

    /// The IPv4 address that is mapped to this one.
    pub fn ipv4(self) -> Option<Ipv4Addr> {
        let is_mapped = self.prefix() == 0 && self.interface_id() >> 32 == 0xffff;
        is_mapped.then(|| Ipv4Addr::from_bits(self.interface_id() as u32))
    }
}

/// What a request asks for, and a listener offers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServiceId(pub u64);

macro_rules! narrow {
    ($(#[$doc:meta])* $name:ident, $bits:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name(u32);

        impl $name {
            /// Keeps the bits that fit on the wire.
            pub const fn new(value: u32) -> Self {
                Self(value & ((1 << $bits) - 1))
            }

            /// The value.
            pub const fn get(self) -> u32 {
                self.0
            }
        }
    };
}

narrow!(
    /// A 24-bit queue pair number.
    Qpn, 24
);
narrow!(
    /// A 24-bit packet sequence number.
    Psn, 24
);
narrow!(
    /// A 20-bit flow label. RoCE v2 derives the UDP source port from it.
    FlowLabel, 20
);
