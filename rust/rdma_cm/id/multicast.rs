// SPDX-License-Identifier: GPL-2.0

//! Multicast groups: joined through the SA on InfiniBand, and by IGMP or MLD on RoCE.

use super::{infiniband::use_qkey, Id, Locked, State};
use crate::{
    entry::manager,
    explain::{Cause, Fault, Outcome},
};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{Arc, ArcBorrow},
    task::Pid,
};
use proto::{
    cma::{multicast, roce, Addr, Family, PortSpace},
    report::Operation,
    Gid,
};
use rdma::{
    bindings,
    cma::{
        event::Event,
        id::HandlerGuard,
        sa::{self, field, GroupRecord},
    },
    gid,
    mad::AhAttr,
    net,
};

/// The QP number that stands for a group.
const GROUP_QP: u32 = 0xff_ffff;

/// What keeps us in a group. Dropping it may wait, so the id must not be locked then.
#[expect(dead_code, reason = "dropping it leaves the group")]
enum Hold {
    Sa(sa::Membership<Ticket>),
    /// A group that we only send to, or one without IP, needs nothing.
    Ip(Option<net::Membership>),
}

struct Group {
    address: Addr,
    /// The consumer's, for as long as it may be used.
    context: Option<usize>,
    /// What the consumer has yet to hear.
    news: Option<Result<GroupRecord>>,
    _hold: Hold,
}

/// Leads from the SA's news to a group.
struct Ticket {
    id: Arc<Id>,
    serial: u64,
}

/// The result of a join, or the loss of a membership.
pub(super) struct News {
    address: Addr,
    context: usize,
    record: Result<GroupRecord>,
}

/// An id's groups, in the order of joining.
#[derive(Default)]
pub(super) struct Groups {
    by_serial: RBTree<u64, Group>,
    /// The serials again, after the address as a GID.
    by_address: RBTree<(Gid, u64), ()>,
    next_serial: u64,
    /// No earlier group has news.
    first_news: u64,
    /// The group whose event is in the handler, and the thread that runs it.
    delivering: Option<(Addr, Pid)>,
}

impl Groups {
    /// Removes the last join of `address`, and silences any others.
    fn take_newest(&mut self, address: &Addr) -> Option<Group> {
        let (gid, mut newest) = (address.gid(), None);
        let mut cursor = self.by_address.cursor_lower_bound(&(gid, 0));
        while let Some(&(_, serial)) = cursor
            .as_ref()
            .map(|at| at.current().0)
            .filter(|key| key.0 == gid)
        {
            let group = self.by_serial.get_mut(&serial);
            if let Some(group) = group.filter(|group| group.address == *address) {
                // The address does not say which of two joins has ended, nor whose context is gone.
                (group.context, newest) = (None, Some(serial));
            }
            cursor = self.by_address.cursor_lower_bound(&(gid, serial + 1));
        }
        self.by_address.remove(&(gid, newest?));
        self.by_serial.remove(&newest?)
    }

    /// Takes the oldest group's news, which this thread will deliver.
    pub(super) fn next_news(&mut self) -> Option<News> {
        let mut cursor = self.by_serial.cursor_lower_bound_mut(&self.first_news)?;
        loop {
            let (&serial, group) = cursor.current_mut();
            self.first_news = serial + 1;
            if let Some((record, context)) = group.news.take().zip(group.context) {
                self.delivering = Some((group.address, current!().pid()));
                return Some(News {
                    address: group.address,
                    context,
                    record,
                });
            }
            cursor = cursor.move_next()?;
        }
    }
}

fn groups<'a>(inner: &'a mut Locked<'_>) -> Result<&'a mut Groups> {
    if inner.groups.is_none() {
        inner.groups = Some(KBox::new(Groups::default(), GFP_KERNEL)?);
    }
    inner.groups.as_deref_mut().ok_or(ENOMEM)
}

impl Id {
    pub(crate) fn join(
        self: &Arc<Self>,
        address: Result<Addr>,
        join_state: u8,
        context: usize,
    ) -> Result {
        let outcome = address
            .map_err(|_| EINVAL.into())
            .and_then(|address| self.try_join(address, join_state, context));
        outcome.or_else(|_| {
            let inner = self.shared.lock();
            self.explain_between(
                &inner,
                Operation::Join,
                inner.source(),
                address.ok(),
                outcome,
            )
        })
    }

    fn lock_to_join(&self) -> Outcome<Locked<'_>> {
        let mut inner = self.shared.lock();
        if inner.attachment.is_none() || !matches!(inner.state, State::Bound | State::AddrResolved)
        {
            return Err(inner.wrong_state());
        }
        if inner.qkey.is_none() || self.shared.has_qp() {
            return Err(Cause::NotDatagram.with(EINVAL));
        }
        groups(&mut inner)?;
        Ok(inner)
    }

    fn try_join(self: &Arc<Self>, address: Addr, join_state: u8, context: usize) -> Outcome {
        let room = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let index_room = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let mut inner = self.lock_to_join()?;
        let port = inner.attachment()?.port()?;
        let (hold, news) = if port.is_roce() {
            let (record, announced) = self.roce_record(&mut inner, &address)?;
            let interface = inner.interface();
            // This takes the RTNL, under which a bond's notifier locks ids.
            drop(inner);
            let receives = join_state != 1 << bindings::SENDONLY_FULLMEMBER_JOIN;
            let ip = address
                .ip()
                .filter(|ip| announced && receives && ip.is_multicast());
            let membership = ip
                .map(|ip| net::Membership::join(self.shared.net(), interface, ip))
                .transpose()?;
            inner = self.lock_to_join()?;
            (Hold::Ip(membership), Some(Ok(record)))
        } else if port.has(bindings::RDMA_CORE_CAP_IB_SA) {
            (
                Hold::Sa(self.ask_to_join(&mut inner, &address, join_state)?),
                None,
            )
        } else {
            return Err(ENOSYS.into());
        };

        if let Some(groups) = &mut inner.groups {
            let serial = groups.next_serial;
            groups.next_serial += 1;
            groups
                .by_address
                .insert(index_room.into_node((address.gid(), serial), ()));
            groups.by_serial.insert(room.into_node(
                serial,
                Group {
                    address,
                    context: Some(context),
                    news,
                    _hold: hold,
                },
            ));
        }
        if news.is_some() {
            self.raise(&mut inner);
        }
        Ok(())
    }

    /// The record that an SA would give, and whether the group's packets are IP ones.
    fn roce_record(&self, inner: &mut Locked<'_>, group: &Addr) -> Outcome<(GroupRecord, bool)> {
        if group.is_wildcard() {
            return Err(EINVAL.into());
        }
        let (source, netdev) = (inner.source().ok_or(EINVAL)?, self.netdev(inner)?);
        let over_ip =
            inner.attachment()?.settings()?.gid_type() == bindings::IB_GID_TYPE_ROCE_UDP_ENCAP;
        let stray_v6 = group.family() == Family::V6
            && (source.family() != Family::V6 || !group.ip().is_some_and(|ip| ip.is_multicast()));
        if group.family() == Family::Ib || (over_ip && stray_v6) {
            return Err(EINVAL.into());
        }
        let record = GroupRecord {
            mgid: gid::to_c(multicast::roce_gid(group, over_ip)),
            port_gid: gid::to_c(source.gid()),
            pkey: roce::PKEY.to_be(),
            mtu: netdev.roce_mtu().ok_or(Cause::MtuTooSmall.with(EINVAL))?,
            rate: bindings::IB_RATE_PORT_CURRENT as u8,
            hop_limit: if over_ip {
                bindings::IPV6_DEFAULT_HOPLIMIT as u8
            } else {
                1
            },
            qkey: self.qkey_or_default(inner)?.to_be(),
            ..Default::default()
        };
        Ok((record, over_ip))
    }

    /// Asks for a group that is like the link's broadcast group.
    fn ask_to_join(
        self: &Arc<Self>,
        inner: &mut Locked<'_>,
        group: &Addr,
        join_state: u8,
    ) -> Outcome<sa::Membership<Ticket>> {
        let (link, space) = (inner.link(), PortSpace::new(self.shared.space()));
        let broadcast = sa::known_group(inner.attachment()?.port()?, link.broadcast_gid());
        let broadcast = broadcast.map_err(|error| Cause::NoBroadcastGroup.with(error))?;
        let wanted = GroupRecord {
            mgid: gid::to_c(multicast::infiniband_gid(
                group,
                &link.broadcast_gid(),
                space,
            )),
            port_gid: gid::to_c(link.source_gid()),
            qkey: self.qkey_or_default(inner)?.to_be(),
            pkey: link.pkey().to_be(),
            join_state,
            ..broadcast
        };
        let mut fields = field::GROUP_MGID
            | field::GROUP_PORT_GID
            | field::GROUP_QKEY
            | field::GROUP_PKEY
            | field::GROUP_JOIN_STATE
            | field::GROUP_SL
            | field::GROUP_FLOW_LABEL
            | field::GROUP_TRAFFIC_CLASS;
        if space == Some(PortSpace::Ipoib) {
            fields |= field::GROUP_RATE_AND_SELECTOR
                | field::GROUP_MTU_AND_SELECTOR
                | field::GROUP_HOP_LIMIT;
        }
        let ticket = Arc::new(
            Ticket {
                id: self.clone(),
                serial: groups(inner)?.next_serial,
            },
            GFP_KERNEL,
        )?;
        manager()
            .sa
            .join(&ticket, inner.attachment()?.port()?, wanted, fields)
            .map_err(Fault::blaming(Cause::Sa))
    }

    /// Leaves a group. No event for it is running, or follows, once this returns.
    pub(crate) fn leave(&self, address: &Addr) {
        let mut inner = self.shared.lock();
        let Some(groups) = &mut inner.groups else {
            return;
        };
        let group = groups.take_newest(address);
        let in_handler = groups
            .delivering
            .is_some_and(|(which, thread)| which == *address && thread != current!().pid());
        drop(inner);
        drop(group);
        if in_handler {
            drop(self.lock_handler());
        }
    }

    /// The way to a group, and its Q_Key.
    fn way_to(
        &self,
        inner: &mut Locked<'_>,
        record: Result<GroupRecord>,
    ) -> Outcome<(AhAttr, u32)> {
        let record = record.map_err(Fault::blaming(Cause::Sa))?;
        let qkey = match u32::from_be(record.qkey) {
            0 => self.qkey_or_default(inner)?,
            granted => use_qkey(inner, granted)?,
        };
        let (attachment, netdev) = (inner.attachment()?, self.netdev(inner).ok());
        let address = AhAttr::of_group(
            attachment.port()?,
            record,
            netdev.as_deref(),
            attachment.settings()?.gid_type(),
        );
        Ok((address.map_err(Fault::blaming(|_| Cause::NoGid))?, qkey))
    }

    /// The consumer's answer is ignored: it cannot have an id destroyed over one of its groups.
    pub(super) fn deliver_group_news(&self, handler: &HandlerGuard<'_>, news: News) {
        let mut inner = self.shared.lock();
        let way = self.way_to(&mut inner, news.record);
        let event = match &way {
            Ok((address, qkey)) => Event::new(bindings::RDMA_CM_EVENT_MULTICAST_JOIN, 0)
                .with_destination(address, GROUP_QP, *qkey),
            Err(fault) => {
                let _ = self.explain_between(
                    &inner,
                    Operation::Join,
                    inner.source(),
                    Some(news.address),
                    Err(*fault),
                );
                Event::failed(bindings::RDMA_CM_EVENT_MULTICAST_ERROR, fault.error)
            }
        };
        drop(inner);
        let _ = handler.deliver(event.with_context(news.context));
        if let Some(groups) = &mut self.shared.lock().groups {
            groups.delivering = None;
        }
    }
}

impl sa::Member for Ticket {
    fn changed(this: ArcBorrow<'_, Self>, record: Result<&GroupRecord>) {
        let mut inner = this.id.shared.lock();
        let Some(groups) = &mut inner.groups else {
            return;
        };
        if let Some(group) = groups.by_serial.get_mut(&this.serial) {
            group.news = Some(record.copied());
            groups.first_news = groups.first_news.min(this.serial);
            this.id.raise(&mut inner);
        }
    }
}
