// SPDX-License-Identifier: GPL-2.0

//! From a resolved address to a path: asked of the SA on InfiniBand, made up on RoCE, and not
//! needed on iWARP.

use super::{
    enter,
    state::{Progress, Step},
    Id, Locked, State,
};
use crate::{
    answers::Question,
    entry::manager,
    explain::{Cause, Fault, Outcome},
    neighbours::{NextHop, Watch},
};
use kernel::{
    prelude::*,
    sync::{aref::ARef, Arc},
};
use proto::{
    cma::{port, roce, Addr, Family},
    path::{self, Path},
    report::Operation,
    time::Timeout,
    FlowLabel, Gid,
};
use rdma::{
    bindings,
    cma::sa::{self, field, PathRecord},
    gid,
    net::NetDevice,
};

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Qos(u8),
    Traffic(u8),
}

/// What the SA is asked for a path.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct PathQuestion {
    port: u32,
    sgid: Gid,
    dgid: Gid,
    pkey: u16,
    service: u64,
    class: Class,
}

impl Question for PathQuestion {
    type Answer = PathRecord;

    fn digest(&self) -> usize {
        (self.dgid.interface_id() ^ self.service) as usize
    }
}

impl PathQuestion {
    /// The record to match, and which of its fields count.
    fn to_record(self, opa: bool) -> (PathRecord, u64) {
        let mut wanted = PathRecord {
            rec_type: if opa {
                bindings::SA_PATH_REC_TYPE_OPA
            } else {
                bindings::SA_PATH_REC_TYPE_IB
            },
            sgid: gid::to_c(self.sgid),
            dgid: gid::to_c(self.dgid),
            pkey: self.pkey.to_be(),
            service_id: self.service.to_be(),
            numb_path: 1,
            reversible: 1,
            ..Default::default()
        };
        let class = match self.class {
            Class::Qos(class) => {
                wanted.qos_class = u16::from(class).to_be();
                field::PATH_QOS_CLASS
            }
            Class::Traffic(class) => {
                wanted.traffic_class = class;
                field::PATH_TRAFFIC_CLASS
            }
        };
        let fields = field::PATH_SGID
            | field::PATH_DGID
            | field::PATH_PKEY
            | field::PATH_SERVICE_ID
            | field::PATH_COUNT
            | field::PATH_REVERSIBLE;
        (wanted, fields | class)
    }
}

/// Leads from the SA's answer to the id and its question.
struct Asker {
    id: Arc<Id>,
    question: PathQuestion,
}

fn ends(inner: &Locked<'_>) -> Result<(Addr, Addr)> {
    inner.source().zip(inner.destination()).ok_or(EINVAL)
}

/// The link-layer part of a RoCE path. Only version 2 can cross a router.
fn roce_link(inner: &Locked<'_>) -> path::Link {
    let link = inner.link();
    let dmac = link.destination_mac();
    if link.is_routed()
        || inner
            .gid()
            .is_some_and(|gid| gid.kind() == bindings::IB_GID_TYPE_ROCE_UDP_ENCAP)
    {
        path::Link::RoceV2 { dmac }
    } else {
        path::Link::RoceV1 { dmac }
    }
}

impl Id {
    pub(crate) fn resolve_route(self: &Arc<Self>, timeout_ms: usize) -> Result {
        let mut inner = self.shared.lock();
        let outcome = self.start_routing(&mut inner, timeout_ms);
        self.explain(&inner, Operation::ResolveRoute, outcome)
    }

    fn start_routing(self: &Arc<Self>, inner: &mut Locked<'_>, timeout_ms: usize) -> Outcome {
        if timeout_ms == 0 {
            return Err(EINVAL.into());
        }
        if !matches!(inner.state, State::AddrResolved | State::ServiceResolved) {
            return Err(inner.wrong_state());
        }
        let port = inner.attachment()?.port()?;
        if port.has(bindings::RDMA_CORE_CAP_IB_SA) {
            return self.find_path(inner, timeout_ms);
        }
        if port.is_roce() {
            self.make_roce_path(inner)?;
        } else if !port.is_iwarp() {
            return Err(ENOSYS.into());
        }
        self.conclude(inner, Step::Route, Ok(()));
        Ok(())
    }

    fn find_path(self: &Arc<Self>, inner: &mut Locked<'_>, timeout_ms: usize) -> Outcome {
        let (attachment, link, (source, destination)) =
            (inner.attachment()?, inner.link(), ends(inner)?);
        let question = PathQuestion {
            port: attachment.port_number(),
            sgid: link.source_gid(),
            dgid: link.destination_gid(),
            pkey: link.pkey(),
            service: port::service_id(self.shared.space(), &destination),
            class: match source.family() {
                Family::V4 => Class::Qos(inner.options.tos.unwrap_or(0)),
                _ => Class::Traffic((source.flow_info() >> 20) as u8),
            },
        };
        if let Some(path) = attachment.adapter.paths.find(&question) {
            let outcome = adopt_paths(inner, Ok(&[path]));
            self.conclude(inner, Step::Route, outcome);
            return Ok(());
        }
        let port = attachment.port()?;
        let (wanted, fields) = question.to_record(port.has(bindings::RDMA_CORE_CAP_OPA_AH));
        let asker = Asker {
            id: self.clone(),
            question,
        };
        let query = manager().sa.find(
            &Arc::new(asker, GFP_KERNEL).map_err(Error::from)?,
            port,
            wanted,
            fields,
            timeout_ms,
        );
        let query = query.map_err(Fault::blaming(Cause::Sa))?;
        enter(inner, State::Resolving(Step::Route, Progress::Query(query)));
        Ok(())
    }

    pub(super) fn netdev(&self, inner: &Locked<'_>) -> Result<ARef<NetDevice>> {
        NetDevice::with_index(self.shared.net(), inner.interface()).ok_or(ENODEV)
    }

    fn make_roce_path(&self, inner: &mut Locked<'_>) -> Outcome {
        let (attachment, netdev, (source, destination)) =
            (inner.attachment()?, self.netdev(inner)?, ends(inner)?);
        let settings = attachment.settings()?;
        let tos = inner.options.tos.unwrap_or(settings.tos());
        let labelled = attachment
            .port()?
            .has(bindings::RDMA_CORE_CAP_PROT_ROCE_UDP_ENCAP);
        let path = Path {
            sgid: source.gid(),
            dgid: destination.gid(),
            link: roce_link(inner),
            service_id: Default::default(),
            flow_label: FlowLabel::new(if labelled {
                roce::flow_label(&source, &destination)
            } else {
                0
            }),
            hop_limit: inner.link().hop_limit,
            traffic_class: tos,
            pkey: roce::PKEY,
            sl: netdev.service_level(tos),
            mtu: netdev.roce_mtu().ok_or(Cause::MtuTooSmall.with(EINVAL))?,
            rate: bindings::IB_RATE_PORT_CURRENT as u8,
            packet_lifetime: Timeout::new(roce::packet_lifetime(
                inner.options.ack_timeout,
                settings.packet_lifetime(),
            )),
        };
        self.watch_next_hop(inner, &netdev)?;
        Ok(inner.set_paths(&rdma::path::to_c(&path), None)?)
    }

    fn watch_next_hop(&self, inner: &mut Locked<'_>, netdev: &NetDevice) -> Result {
        let (link, (source, destination)) = (inner.link(), ends(inner)?);
        let ip = source
            .ip()
            .zip(destination.ip())
            .and_then(|(own, peer)| match link.is_routed() {
                true => netdev.next_hop(self.shared.net(), own, peer),
                false => Some(peer),
            });
        let hop = ip.and_then(|ip| NextHop::new(netdev, ip, &destination, link.destination_mac()));
        inner.next_hop = hop
            .map(|hop| Watch::new(&self.namespace, hop))
            .transpose()?;
        Ok(())
    }

    /// Takes the consumer's own path in place of a resolved one.
    pub(crate) fn set_path(&self, path: PathRecord) -> Result {
        let mut inner = self.shared.lock();
        let outcome = self.adopt_given_path(&mut inner, path);
        self.explain(&inner, Operation::ResolveRoute, outcome)
    }

    fn adopt_given_path(&self, inner: &mut Locked<'_>, mut path: PathRecord) -> Outcome {
        if !matches!(inner.state, State::AddrResolved) {
            return Err(inner.wrong_state());
        }
        if inner.attachment()?.port()?.is_roce() {
            let netdev = self.netdev(inner)?;
            self.watch_next_hop(inner, &netdev)?;
            let ours = rdma::path::to_c(&Path {
                link: roce_link(inner),
                ..rdma::path::from_c(&path)
            });
            (path.rec_type, path.__bindgen_anon_1) = (ours.rec_type, ours.__bindgen_anon_1);
        }
        inner.set_paths(&path, None)?;
        enter(inner, State::RouteResolved);
        Ok(())
    }
}

/// A resolver in user space can give the two directions of data paths of their own.
fn adopt_paths(inner: &mut Locked<'_>, paths: Result<&[PathRecord]>) -> Outcome {
    for path in paths.map_err(Fault::blaming(Cause::Sa))? {
        match path.flags {
            flags if flags == 0 || flags & bindings::IB_PATH_GMP != 0 => {
                inner.set_paths(path, None)?
            }
            flags if flags & bindings::IB_PATH_INBOUND != 0 => inner.set_inbound_path(path)?,
            flags if flags & bindings::IB_PATH_OUTBOUND != 0 => inner.set_outbound_path(path)?,
            _ => return Err(Cause::Sa(EINVAL).with(EINVAL)),
        }
    }
    inner
        .route()
        .map(drop)
        .ok_or(Cause::Sa(ENODATA).with(EINVAL))
}

impl sa::Answer<PathRecord> for Asker {
    fn answered(this: &Arc<Self>, paths: Result<&[PathRecord]>) {
        let mut inner = this.id.shared.lock();
        if !matches!(
            inner.state,
            State::Resolving(Step::Route, Progress::Query(_))
        ) {
            return;
        }
        if let (Ok([path]), Ok(attachment)) = (paths, inner.attachment()) {
            attachment.adapter.paths.keep(&this.question, path);
        }
        let outcome = adopt_paths(&mut inner, paths);
        this.id.conclude(&mut inner, Step::Route, outcome);
    }
}
