// SPDX-License-Identifier: GPL-2.0

//! Giving an id a local address and a port.

use super::{enter, options::Options, Id, Locked, State};
use crate::{
    explain::{Cause, Fault, Outcome},
    ports::Lease,
    select::Choice,
};
use kernel::{prelude::*, sync::Arc};
use proto::{
    cma::{
        listen::{Place, Reach},
        port::{Claim, Role},
        Addr, Family, PortSpace,
    },
    report::Operation,
};
use rdma::{bindings, cma::address::Link};

fn claim_of(source: &Addr, role: Role, options: &Options) -> Claim {
    Claim {
        source: source.host(),
        role,
        reusable: options.reusable,
        family_only: options.family_only == Some(true),
    }
}

fn towards(destination: Option<&Addr>) -> Role {
    destination.map_or(Role::Bound, |peer| Role::Towards(peer.host(), peer.port()))
}

/// The claim on its port that the id would have as a listener, or as anything else.
pub(super) fn claim(inner: &Locked<'_>, listening: bool) -> Result<Claim> {
    let role = match &inner.attachment {
        _ if !listening => towards(inner.destination().as_ref()),
        None => Role::Listening(Reach::Everywhere),
        Some(at) => Role::Listening(Reach::Device(Place {
            device: at.adapter.device.index(),
            port: at.port_number(),
            interface: inner.interface(),
        })),
    };
    Ok(claim_of(
        &inner.source().ok_or(EINVAL)?,
        role,
        &inner.options,
    ))
}

/// Brings the claim of an id that does not listen up to date with its addresses and options.
pub(super) fn restate(inner: &Locked<'_>) {
    if let (Some(lease), Ok(claim)) = (&inner.lease, claim(inner, false)) {
        lease.restate(claim);
    }
}

impl Id {
    pub(crate) fn bind(self: &Arc<Self>, address: Result<Addr>) -> Result {
        let mut inner = self.shared.lock();
        let outcome = address
            .map_err(Fault::from)
            .and_then(|address| self.bind_locked(&mut inner, address, None).map(drop));
        self.explain_between(&inner, Operation::Bind, address.ok(), None, outcome)
    }

    /// The port that serves `address` on `link`.
    pub(super) fn port_for(
        &self,
        inner: &Locked<'_>,
        address: &Addr,
        link: &Link,
    ) -> Outcome<Choice> {
        self.check_space(link)?;
        self.eligible(inner)
            .port_for(&self.namespace, address, link)
    }

    pub(super) fn check_space(&self, link: &Link) -> Result {
        if self.shared.space() == bindings::RDMA_PS_IPOIB && !link.is_infiniband() {
            return Err(EINVAL);
        }
        Ok(())
    }

    /// The link that has the local `address`, and the port that serves it.
    pub(super) fn locate(&self, inner: &Locked<'_>, address: &Addr) -> Outcome<(Link, Choice)> {
        let link = Link::of_address(self.shared.net(), address)
            .map_err(Fault::blaming(|_| Cause::NotLocal))?;
        Ok((link, self.port_for(inner, address, &link)?))
    }

    /// Binds an idle id, and returns its source. Knowing the `destination` lets it share a port
    /// with other connections.
    pub(super) fn bind_locked(
        self: &Arc<Self>,
        inner: &mut Locked<'_>,
        address: Addr,
        destination: Option<&Addr>,
    ) -> Outcome<Addr> {
        if !matches!(inner.state, State::Idle) {
            return Err(inner.wrong_state());
        }
        if address.link() == Some(0) {
            return Err(EINVAL.into());
        }
        let home = match address {
            Addr::Ip(_) if address.is_loopback() => self.locate(inner, &address).ok(),
            _ if address.is_wildcard() => None,
            _ => Some(self.locate(inner, &address)?),
        };

        let net = self.shared.net();
        let mut options = inner.options;
        options
            .family_only
            .get_or_insert_with(|| match address.family() {
                Family::V4 => true,
                Family::V6 => net.binds_v6_only(),
                Family::Ib => false,
            });
        let space =
            PortSpace::new(self.shared.space()).and_then(|space| space.for_binding(address));
        let (space, address) = space.ok_or(EPROTONOSUPPORT)?;
        if (1..1024).contains(&address.port()) && !rdma::net::may_bind_low_ports() {
            return Err(EACCES.into());
        }
        let claim = claim_of(&address, towards(destination), &options);
        let lease = Lease::new(
            &self.namespace,
            inner.number,
            space,
            address.port(),
            &net.local_ports(),
            claim,
        );
        let lease = lease.map_err(Fault::blaming(|_| match address.port() {
            0 => Cause::PortsExhausted,
            _ => Cause::PortTaken,
        }))?;

        let source = address.with_port(lease.port());
        match destination {
            Some(peer) => inner.set_destination(peer),
            None => inner.set_destination(&Addr::wildcard(address.family())),
        }
        match home {
            Some((link, choice)) => {
                self.attach(inner, choice, &source)?;
                inner.set_link(&link);
            }
            None => inner.set_source(&source),
        }
        (inner.options, inner.lease) = (options, Some(lease));
        enter(inner, State::Bound);
        Ok(source)
    }
}
