// SPDX-License-Identifier: GPL-2.0

//! Port spaces: who may share a port, and how a free one is found.

use core::ops::RangeInclusive;

use super::{listen::Reach, Addr, Host, IbAddr};

/// A range of 65,536 service ids. The value is the part of the service id above the port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub enum PortSpace {
    /// Datagrams that interoperate with IPoIB.
    Ipoib = 0x0002,
    /// Connections.
    Tcp = 0x0106,
    /// Datagrams.
    Udp = 0x0111,
    /// Any QP type.
    Ib = 0x013f,
}

impl PortSpace {
    /// The space with that number.
    pub fn new(number: u32) -> Option<Self> {
        [Self::Tcp, Self::Udp, Self::Ipoib, Self::Ib]
            .into_iter()
            .find(|space| *space as u32 == number)
    }

    /// The space and port that a service id names.
    pub fn of_service(service: u64) -> Option<(Self, u16)> {
        Some((
            Self::new(u32::try_from(service >> 16).ok()?)?,
            service as u16,
        ))
    }

    /// The space in which an id of this space binds `addr`, and the address as bound.
    ///
    /// A native address may fix some bits of the space itself, and an id of the IB space follows it.
    pub fn for_binding(self, addr: Addr) -> Option<(Self, Addr)> {
        const SPACE_BITS: u64 = !0xffff;
        let Addr::Ib(ib) = addr else {
            return Some((self, addr));
        };
        let fixed = ib.service_mask & SPACE_BITS;
        let space = [Self::Ib, Self::Tcp, Self::Udp].into_iter().find(|space| {
            (self == Self::Ib || self == *space)
                && (ib.service ^ ((*space as u64) << 16)) & fixed == 0
        })?;
        let bound = IbAddr {
            service: ((space as u64) << 16) | u64::from(addr.port()),
            service_mask: ib.service_mask | SPACE_BITS,
            ..ib
        };
        Some((space, Addr::Ib(bound)))
    }
}

/// The service id of `addr` in the port space numbered `space`.
pub fn service_id(space: u32, addr: &Addr) -> u64 {
    match addr {
        Addr::Ip(ip) => (u64::from(space) << 16) | u64::from(ip.port()),
        Addr::Ib(ib) => ib.service,
    }
}

/// What an id does with its port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Nothing yet.
    Bound,
    /// It talks to this host and port, where port zero stands for any.
    Towards(Host, u16),
    /// It takes requests.
    Listening(Reach),
}

/// One id's hold on a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    /// The local address.
    pub source: Host,
    /// What the port is used for.
    pub role: Role,
    /// Others that say the same may bind the same address.
    pub reusable: bool,
    /// A wildcard covers its own family only.
    pub family_only: bool,
}

/// Why a chosen port cannot be bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clash {
    /// One of the two addresses is a wildcard.
    Wildcard,
    /// The addresses are the same.
    SameAddress,
}

impl Claim {
    /// Why this claim on a port that the caller chose cannot stand beside `held`, if it cannot.
    pub fn clash(&self, held: &Self) -> Option<Clash> {
        let apart =
            self.family_only && held.family_only && self.source.family != held.source.family;
        if apart || (self.reusable && held.reusable) {
            None
        } else if self.source.wildcard || held.source.wildcard {
            Some(Clash::Wildcard)
        } else {
            (self.source == held.source).then_some(Clash::SameAddress)
        }
    }

    /// Whether a port held by `held` can be handed out for this claim too, because no connection
    /// could belong to both.
    pub fn can_share(&self, held: &Self) -> bool {
        let other_peer = match (&self.role, &held.role) {
            (Role::Towards(host, port), Role::Towards(held_host, held_port)) => {
                !host.overlaps(held_host) || (*port != 0 && *held_port != 0 && port != held_port)
            }
            _ => false,
        };
        other_peer || !self.source.overlaps(&held.source)
    }
}

/// Every port of `range`, from one that `random` picks, wrapping round.
pub fn candidates(range: &RangeInclusive<u16>, random: u32) -> impl Iterator<Item = u16> {
    let (low, high) = (*range.start(), *range.end());
    let start = first_candidate(range, random);
    (start..=high).chain(low..start)
}

fn first_candidate(range: &RangeInclusive<u16>, random: u32) -> u16 {
    let offset = (u64::from(random) * range.len() as u64) >> 32;
    range.start().saturating_add(offset as u16)
}

/// Ports already found unusable for one claim, so that a crowded range is not probed again.
pub struct Unusable<'a>(pub &'a mut [u64]);

impl Unusable<'_> {
    /// The length of the slice that covers all ports.
    pub const WORDS: usize = 1024;

    /// Notes that `port` may have become usable.
    pub fn forget(&mut self, port: u16) {
        if let Some(word) = self.0.get_mut(usize::from(port / 64)) {
            *word &= !(1 << (port % 64));
        }
    }

    /// The first of [`candidates`] that is `usable`. Each port is asked about only until it fails.
    pub fn find(
        &mut self,
        range: &RangeInclusive<u16>,
        random: u32,
        mut usable: impl FnMut(u16) -> bool,
    ) -> Option<u16> {
        let start = usize::from(first_candidate(range, random));
        let (low, end) = (usize::from(*range.start()), usize::from(*range.end()) + 1);
        self.scan(start, end, &mut usable)
            .or_else(|| self.scan(low, start, &mut usable))
    }

    fn scan(
        &mut self,
        from: usize,
        end: usize,
        usable: &mut impl FnMut(u16) -> bool,
    ) -> Option<u16> {
        let words = self.0.get_mut(from / 64..end.div_ceil(64))?;
        for (index, word) in words
            .iter_mut()
            .enumerate()
            .filter(|(_, word)| **word != !0)
        {
            let mut untried = !*word;
            while untried != 0 {
                let bit = untried.trailing_zeros();
                untried &= untried - 1;
                let port = (from / 64 + index) * 64 + bit as usize;
                if (from..end).contains(&port) {
                    if usable(port as u16) {
                        return Some(port as u16);
                    }
                    *word |= 1 << bit;
                }
            }
        }
        None
    }
}

#[cfg(test)]
mod tests;
