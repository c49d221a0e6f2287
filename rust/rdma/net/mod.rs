// SPDX-License-Identifier: GPL-2.0

//! The parts of the network stack that IP addressing needs.

mod device;
mod membership;
mod namespace;
pub mod notifier;

pub use device::NetDevice;
pub use membership::Membership;
pub use namespace::{may_bind_low_ports, Net, PerNet, PerNetKey, PerNetRegistration};

use crate::bindings;
use core::net::Ipv6Addr;

/// Whether IPv6 has its tables. After a boot with `ipv6.disable=1`, a lookup in them would crash.
pub(crate) fn has_ipv6() -> bool {
    // SAFETY: It has no requirements.
    unsafe { bindings::ipv6_mod_enabled() }
}

pub(crate) fn ipv6_to_c(address: Ipv6Addr) -> bindings::in6_addr {
    let mut raw = bindings::in6_addr::default();
    raw.in6_u.u6_addr8 = address.octets();
    raw
}

pub(crate) fn ipv6_from_c(raw: bindings::in6_addr) -> Ipv6Addr {
    // SAFETY: Every member of the union is the same 16 bytes.
    unsafe { raw.in6_u.u6_addr8 }.into()
}
