// SPDX-License-Identifier: GPL-2.0

//! From a destination address to a device and a next hop, and from a service's name to its address.

use super::{
    bind, enter,
    state::{Progress, Step},
    Id, Locked, State,
};
use crate::{
    answers::Question,
    entry::manager,
    explain::{Cause, Fault, Outcome},
};
use kernel::{
    prelude::*,
    sync::{atomic::Acquire, Arc},
};
use proto::{
    cma::{Addr, IbAddr},
    report::Operation,
    Gid,
};
use rdma::{
    bindings,
    cma::{
        address::Link,
        resolver::{AddrQuestion, Resolution, Resolved},
        sa::{self, field, ServiceRecord},
    },
    net::{Net, NetDevice},
};

const SERVICE_TIMEOUT_MS: usize = 2000;

impl Question for AddrQuestion {
    /// The source that the route chose, with the port of the id that asked, and the link.
    type Answer = (Addr, Link);

    fn digest(&self) -> usize {
        self.destination.digest()
    }
}

impl Id {
    pub(crate) fn resolve_addr(
        self: &Arc<Self>,
        source: Result<Option<Addr>>,
        destination: Result<Addr>,
        timeout_ms: usize,
    ) -> Result {
        let mut inner = self.shared.lock();
        let outcome = self.start_resolving(&mut inner, source, destination, timeout_ms);
        outcome.or_else(|_| {
            let (source, destination) =
                (inner.source().or(source.ok().flatten()), destination.ok());
            self.explain_between(&inner, Operation::ResolveAddr, source, destination, outcome)
        })
    }

    fn start_resolving(
        self: &Arc<Self>,
        inner: &mut Locked<'_>,
        source: Result<Option<Addr>>,
        destination: Result<Addr>,
        timeout_ms: usize,
    ) -> Outcome {
        let was_bound = matches!(inner.state, State::Bound);
        let source = if was_bound {
            inner.source().ok_or(EINVAL)?
        } else {
            let source =
                source?.map_or_else(|| destination.map(|peer| peer.default_source()), Ok)?;
            let peer = destination
                .ok()
                .filter(|peer| peer.family() == source.family());
            self.bind_locked(inner, source, peer.as_ref())?
        };
        let mut destination = destination
            .ok()
            .filter(|peer| peer.family() == source.family())
            .ok_or(EINVAL)?;

        let by_ip = match destination {
            Addr::Ib(_) => false,
            Addr::Ip(_) => !destination.is_wildcard() || self.lo_serves(inner, &destination),
        };
        let means_loopback = by_ip && destination.is_unspecified();
        if means_loopback {
            destination = destination.on_loopback();
        }
        if was_bound || means_loopback {
            inner.set_destination(&destination);
            bind::restate(inner);
        }
        if !by_ip {
            self.resolve_without_ip(inner, source, &destination)?;
            self.conclude(inner, Step::Addr, Ok(()));
            return Ok(());
        }

        let interface = match inner.interface() {
            0 => destination.link().unwrap_or(0),
            bound => bound,
        };
        let question = AddrQuestion {
            source: source.host(),
            destination: destination.host(),
            interface,
            route_generation: self.shared.net().route_generation(),
            neighbour_generation: self.namespace.neighbour_generation.load(Acquire),
        };
        if let Some((chosen, link)) = &self.namespace.answers.find(&question) {
            let outcome = self.adopt_route(inner, &source.on_host_of(chosen), link);
            self.conclude(inner, Step::Addr, outcome);
            return Ok(());
        }
        let resolution = Resolution::start(self, question, &source, &destination, timeout_ms);
        let resolution = resolution.map_err(Fault::blaming(Cause::NoRoute))?;
        enter(
            inner,
            State::Resolving(Step::Addr, Progress::Resolver(resolution)),
        );
        Ok(())
    }

    /// Whether the id is, or can be, on a device that runs on `lo`.
    fn lo_serves(&self, inner: &Locked<'_>, destination: &Addr) -> bool {
        if inner.attachment.is_none() {
            return self.locate(inner, &destination.on_loopback()).is_ok();
        }
        NetDevice::with_index(self.shared.net(), inner.interface())
            .is_some_and(|netdev| netdev.is_loopback())
    }

    /// A native address is its own GID, and a loopback one stands for ours.
    fn resolve_without_ip(
        self: &Arc<Self>,
        inner: &mut Locked<'_>,
        source: Addr,
        destination: &Addr,
    ) -> Outcome {
        if inner.attachment.is_none() {
            let eligible = self.eligible(inner);
            let (choice, source, link) = match (source, destination) {
                (Addr::Ib(own), Addr::Ib(peer)) if !destination.is_wildcard() => {
                    let (choice, gid) = eligible.port_towards(peer)?;
                    (
                        choice,
                        Addr::Ib(IbAddr { gid: gid.0, ..own }),
                        Link::native(gid, own.pkey),
                    )
                }
                _ => {
                    let (choice, link) = eligible.infiniband_loopback()?;
                    (choice, source.on_loopback(), link)
                }
            };
            self.attach(inner, choice, &source)?;
            inner.set_link(&link);
            bind::restate(inner);
        }
        let mut link = inner.link();
        link.set_destination_gid(if destination.is_wildcard() {
            link.source_gid()
        } else {
            destination.gid()
        });
        inner.set_link(&link);
        Ok(())
    }

    fn adopt_route(
        self: &Arc<Self>,
        inner: &mut Locked<'_>,
        source: &Addr,
        link: &Link,
    ) -> Outcome {
        if inner.attachment.is_none() {
            let choice = self.port_for(inner, source, link)?;
            self.attach(inner, choice, source)?;
            bind::restate(inner);
        }
        inner.set_link(link);
        Ok(())
    }

    /// Asks the subnet administrator where a service is, by its id, its name or both.
    pub(crate) fn resolve_service(
        self: &Arc<Self>,
        wanted: &bindings::rdma_ucm_ib_service,
    ) -> Result {
        let mut inner = self.shared.lock();
        let outcome = self.ask_for_service(&mut inner, wanted);
        self.explain(&inner, Operation::ResolveService, outcome)
    }

    fn ask_for_service(
        self: &Arc<Self>,
        inner: &mut Locked<'_>,
        wanted: &bindings::rdma_ucm_ib_service,
    ) -> Outcome {
        if !matches!(inner.state, State::Bound) {
            return Err(inner.wrong_state());
        }
        let port = inner.attachment()?.port()?;
        if !port.has(bindings::RDMA_CORE_CAP_IB_SA) {
            return Err(EOPNOTSUPP.into());
        }
        let (mut record, mut fields) = (ServiceRecord::default(), 0);
        if wanted.flags & bindings::RDMA_USER_CM_IB_SERVICE_FLAG_ID != 0 {
            record.id = wanted.service_id.to_be();
            fields |= field::SERVICE_ID;
        }
        if wanted.flags & bindings::RDMA_USER_CM_IB_SERVICE_FLAG_NAME != 0 {
            let [name @ .., _terminator] = &mut record.name;
            let given = wanted.service_name.iter().take_while(|byte| **byte != 0);
            name.iter_mut()
                .zip(given)
                .for_each(|(to, from)| *to = *from);
            fields |= field::SERVICE_NAME;
        }
        let query = manager()
            .sa
            .find(self, port, record, fields, SERVICE_TIMEOUT_MS);
        let query = query.map_err(Fault::blaming(Cause::Sa))?;
        enter(
            inner,
            State::Resolving(Step::Service, Progress::Query(query)),
        );
        Ok(())
    }
}

impl Resolved for Id {
    fn net(&self) -> &Net {
        self.shared.net()
    }

    fn resolved(this: &Arc<Self>, question: &AddrQuestion, found: Result<(Addr, Link)>) {
        if let Ok(answer) = &found {
            this.namespace.answers.keep(question, answer);
        }
        let handler = this.lock_handler();
        let mut inner = this.shared.lock();
        if !matches!(
            inner.state,
            State::Resolving(Step::Addr, Progress::Resolver(_))
        ) {
            return;
        }
        let outcome = match &found {
            Ok((source, link)) => this.adopt_route(&mut inner, source, link),
            Err(ETIMEDOUT) => Err(Cause::NeighbourSilent.with(ETIMEDOUT)),
            Err(error) => Err(Cause::NoRoute(*error).with(*error)),
        };
        // This is already a thread that may sleep, so the event needs no other.
        inner.pending.attend();
        this.conclude(&mut inner, Step::Addr, outcome);
        drop(inner);
        this.deliver_pending(handler);
    }
}

fn adopt_service(inner: &mut Locked<'_>, records: Result<&[ServiceRecord]>) -> Outcome {
    let records = records.map_err(Fault::blaming(Cause::Sa))?;
    let first = records.first().ok_or(Cause::Sa(ENOENT).with(ENOENT))?;
    inner.set_services(records)?;
    let peer = IbAddr {
        gid: first.gid,
        pkey: u16::from_be(first.pkey),
        service: u64::from_be(first.id),
        ..IbAddr::default()
    };
    let mut link = inner.link();
    link.set_destination_gid(Gid(peer.gid));
    link.set_pkey(peer.pkey);
    inner.set_link(&link);
    inner.set_destination(&Addr::Ib(peer));
    Ok(())
}

impl sa::Answer<ServiceRecord> for Id {
    fn answered(this: &Arc<Self>, records: Result<&[ServiceRecord]>) {
        let mut inner = this.shared.lock();
        if matches!(
            inner.state,
            State::Resolving(Step::Service, Progress::Query(_))
        ) {
            let outcome = adopt_service(&mut inner, records);
            this.conclude(&mut inner, Step::Service, outcome);
        }
    }
}
