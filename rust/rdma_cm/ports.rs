// SPDX-License-Identifier: GPL-2.0

//! Who holds which port in one namespace. The rules are in [`proto::cma::port`].

use crate::{id::Id, namespace::Namespace};
use core::{iter::successors, ops::RangeInclusive};
use kernel::{prelude::*, sync::Arc, task::Pid};
use proto::cma::{
    listen::{self, Miss, Place},
    port::{self, Claim, Clash, Unusable},
    Addr, PortSpace,
};

/// A link in the chain of one port's holders, newest first.
struct Holder {
    claim: Claim,
    /// The id's number in its namespace.
    id: u32,
    /// The thread that may bind a successor to the same address, or zero.
    yields_to: Pid,
    next: Chain,
}

type Chain = Option<KBox<Holder>>;

/// The ports that a claim has been refused, kept once it finds the range crowded.
struct Refusals {
    claim: Claim,
    ports: KVec<u64>,
}

struct Space {
    /// The chains, in pages that are allocated when first used.
    pages: KVec<KVec<Chain>>,
    refusals: KVec<Refusals>,
    holders: usize,
    /// A port is not reassigned at once, lest a peer confuse the two connections.
    last_assigned: u16,
}

impl Space {
    const PAGE: usize = 256;
    const PROBES_BEFORE_CROWDED: usize = 8;
    const MAX_REFUSALS: usize = 64;

    const fn new() -> Self {
        Self {
            pages: KVec::new(),
            refusals: KVec::new(),
            holders: 0,
            last_assigned: 0,
        }
    }

    fn holders(pages: &[KVec<Chain>], port: u16) -> impl Iterator<Item = &Holder> {
        let port = usize::from(port);
        let first = pages
            .get(port / Self::PAGE)
            .and_then(|page| page.get(port % Self::PAGE)?.as_deref());
        successors(first, |holder| holder.next.as_deref())
    }

    fn chain(&mut self, port: u16) -> Option<&mut Chain> {
        let port = usize::from(port);
        self.pages
            .get_mut(port / Self::PAGE)?
            .get_mut(port % Self::PAGE)
    }

    /// The link of the chain that leads to the holder `id`, whose claim is about to change.
    fn link_to(&mut self, port: u16, id: u32) -> Option<&mut Chain> {
        for refusals in &mut self.refusals {
            Unusable(&mut refusals.ports).forget(port);
        }
        let mut link = self.chain(port)?;
        while link.as_ref()?.id != id {
            link = &mut link.as_mut()?.next;
        }
        Some(link)
    }

    fn check(&self, port: u16, id: u32, claim: &Claim) -> Result {
        let mut others = Self::holders(&self.pages, port)
            .filter(|holder| holder.id != id && holder.yields_to != current!().pid());
        match others.find_map(|holder| claim.clash(&holder.claim)) {
            None => Ok(()),
            Some(Clash::Wildcard) => Err(EADDRNOTAVAIL),
            Some(Clash::SameAddress) => Err(EADDRINUSE),
        }
    }

    fn assign(&mut self, range: &RangeInclusive<u16>, claim: &Claim) -> Result<u16> {
        let random = rdma::cma::random();
        let usable =
            |port| Self::holders(&self.pages, port).all(|holder| claim.can_share(&holder.claim));
        let known = self
            .refusals
            .iter()
            .position(|refusals| refusals.claim == *claim);
        if known.is_none() {
            let mut few = port::candidates(range, random).take(Self::PROBES_BEFORE_CROWDED);
            if let Some(port) = few.find(|port| *port != self.last_assigned && usable(*port)) {
                return Ok(port);
            }
            let ports = KVec::from_elem(0, Unusable::WORDS, GFP_KERNEL)?;
            if self.refusals.len() == Self::MAX_REFUSALS {
                self.refusals.remove(0)?;
            }
            self.refusals.push(
                Refusals {
                    claim: *claim,
                    ports,
                },
                GFP_KERNEL,
            )?;
        }
        let index = known.unwrap_or(self.refusals.len().saturating_sub(1));
        let refusals = self.refusals.get_mut(index).ok_or(EINVAL)?;
        Unusable(&mut refusals.ports)
            .find(range, random, usable)
            .ok_or(EADDRNOTAVAIL)
    }

    fn insert(&mut self, port: u16, id: u32, claim: Claim) -> Result {
        fn fill<T>(vector: &mut KVec<T>, make: impl Fn() -> T) -> Result {
            if vector.is_empty() {
                vector.reserve(Space::PAGE, GFP_KERNEL)?;
                (0..Space::PAGE).try_for_each(|_| vector.push_within_capacity(make()))?;
            }
            Ok(())
        }
        fill(&mut self.pages, KVec::new)?;
        fill(
            self.pages
                .get_mut(usize::from(port) / Self::PAGE)
                .ok_or(EINVAL)?,
            || None,
        )?;

        let mut holder = KBox::new(
            Holder {
                claim,
                id,
                yields_to: 0,
                next: None,
            },
            GFP_KERNEL,
        )?;
        let chain = self.chain(port).ok_or(EINVAL)?;
        holder.next = chain.take();
        *chain = Some(holder);
        self.holders += 1;
        Ok(())
    }

    fn remove(&mut self, port: u16, id: u32) {
        if let Some(link) = self.link_to(port, id) {
            *link = link.take().and_then(|mut holder| holder.next.take());
            self.holders -= 1;
        }
        if self.holders == 0 {
            self.refusals.clear();
        }
    }
}

/// A namespace's port spaces.
pub(crate) struct Ports([Space; 4]);

impl Ports {
    pub(crate) const fn new() -> Self {
        Self([const { Space::new() }; 4])
    }

    fn space(&mut self, space: PortSpace) -> &mut Space {
        let [ipoib, tcp, udp, ib] = &mut self.0;
        match space {
            PortSpace::Ipoib => ipoib,
            PortSpace::Tcp => tcp,
            PortSpace::Udp => udp,
            PortSpace::Ib => ib,
        }
    }
}

impl Namespace {
    /// The listener for a request, or else the nearest miss.
    pub(crate) fn listener(
        &self,
        space: PortSpace,
        port: u16,
        place: &Place,
        wanted: Option<&Addr>,
    ) -> Result<Arc<Id>, Miss> {
        let mut ports = self.ports.lock();
        let mut nearest = Miss::NotListening;
        for holder in Space::holders(&ports.space(space).pages, port) {
            match listen::admit(&holder.claim, place, wanted) {
                // An id keeps its number for as long as it has a lease.
                Ok(()) => {
                    return self
                        .ids
                        .lock()
                        .first_from(holder.id)
                        .map(|(_, id)| id)
                        .ok_or(nearest)
                }
                Err(miss) => nearest = nearest.max(miss),
            }
        }
        Err(nearest)
    }

    /// Any id that listens on a port, whatever its address and device.
    pub(crate) fn any_listener(&self, space: PortSpace, port: u16) -> Option<Arc<Id>> {
        let mut ports = self.ports.lock();
        let holder = Space::holders(&ports.space(space).pages, port)
            .find(|holder| matches!(holder.claim.role, port::Role::Listening(_)))?;
        let (_, id) = self.ids.lock().first_from(holder.id)?;
        Some(id)
    }
}

/// An id's hold on a port.
pub(crate) struct Lease {
    namespace: Arc<Namespace>,
    id: u32,
    space: PortSpace,
    port: u16,
}

impl Lease {
    /// Takes `port` for the id numbered `id`, or if that is zero, any port of `range`.
    pub(crate) fn new(
        namespace: &Arc<Namespace>,
        id: u32,
        space: PortSpace,
        port: u16,
        range: &RangeInclusive<u16>,
        claim: Claim,
    ) -> Result<Self> {
        let mut ports = namespace.ports.lock();
        let table = ports.space(space);
        let port = if port == 0 {
            table.last_assigned = table.assign(range, &claim)?;
            table.last_assigned
        } else {
            table.check(port, id, &claim)?;
            port
        };
        table.insert(port, id, claim)?;
        Ok(Self {
            namespace: namespace.clone(),
            id,
            space,
            port,
        })
    }

    pub(crate) fn port(&self) -> u16 {
        self.port
    }

    fn change(&self, ports: &mut Ports, change: impl FnOnce(&mut Holder)) {
        if let Some(Some(holder)) = ports.space(self.space).link_to(self.port, self.id) {
            change(holder);
        }
    }

    /// Replaces the claim.
    pub(crate) fn restate(&self, claim: Claim) {
        self.change(&mut self.namespace.ports.lock(), |holder| {
            holder.claim = claim
        });
    }

    /// Replaces the claim with a stronger one, if the other holders allow.
    pub(crate) fn strengthen(&self, claim: Claim) -> Result {
        let mut ports = self.namespace.ports.lock();
        ports.space(self.space).check(self.port, self.id, &claim)?;
        self.change(&mut ports, |holder| holder.claim = claim);
        Ok(())
    }

    /// Says whether this thread may bind another id to the same address, to take over.
    pub(crate) fn set_yielding(&self, yielding: bool) {
        self.change(&mut self.namespace.ports.lock(), |holder| {
            holder.yields_to = if yielding { current!().pid() } else { 0 }
        });
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.namespace
            .ports
            .lock()
            .space(self.space)
            .remove(self.port, self.id);
    }
}
