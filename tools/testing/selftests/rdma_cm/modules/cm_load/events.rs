// SPDX-License-Identifier: GPL-2.0

//! The event handler, which takes each id through its cycle.

use kernel::prelude::*;

use crate::{
    c,
    id::Id,
    job::{sleep_us, Context, Job},
    settings::Answer,
    table::Owner,
};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Event {
    AddrResolved,
    RouteResolved,
    Request { serial: usize },
    Response,
    Established,
    Joined,
    JoinFailed,
    Rejected,
    Unreachable,
    Disconnected,
    Removed,
    Failed,
    Other,
}

impl Event {
    fn new(event: &c::rdma_cm_event) -> Self {
        match event.event {
            c::RDMA_CM_EVENT_ADDR_RESOLVED => Self::AddrResolved,
            c::RDMA_CM_EVENT_ROUTE_RESOLVED => Self::RouteResolved,
            c::RDMA_CM_EVENT_CONNECT_REQUEST => {
                // SAFETY: Both kinds of request begin with their private data and its length.
                let data = unsafe {
                    let param = &event.param.conn;
                    (param.private_data_len >= 4).then(|| *param.private_data.cast::<[u8; 4]>())
                };
                let serial = data.map_or(0, u32::from_be_bytes) as usize;
                Self::Request { serial }
            }
            c::RDMA_CM_EVENT_CONNECT_RESPONSE => Self::Response,
            c::RDMA_CM_EVENT_ESTABLISHED => Self::Established,
            c::RDMA_CM_EVENT_MULTICAST_JOIN => Self::Joined,
            c::RDMA_CM_EVENT_MULTICAST_ERROR => Self::JoinFailed,
            c::RDMA_CM_EVENT_REJECTED => Self::Rejected,
            c::RDMA_CM_EVENT_UNREACHABLE => Self::Unreachable,
            c::RDMA_CM_EVENT_DISCONNECTED => Self::Disconnected,
            c::RDMA_CM_EVENT_DEVICE_REMOVAL => Self::Removed,
            c::RDMA_CM_EVENT_ADDR_ERROR
            | c::RDMA_CM_EVENT_ROUTE_ERROR
            | c::RDMA_CM_EVENT_CONNECT_ERROR => Self::Failed,
            _ => Self::Other,
        }
    }
}

/// # Safety
///
/// Only for rdma_cm to call, for an id whose context is a [`Context`].
pub(crate) unsafe extern "C" fn handler(
    id: *mut c::rdma_cm_id,
    event: *mut c::rdma_cm_event,
) -> c_int {
    // SAFETY: rdma_cm passes a live id and event, and a job outlives its ids.
    let (job, index, id, event) = unsafe {
        let context = &*(*id).context.cast::<Context>();
        (&*context.job, context.index, &*id.cast::<Id>(), &*event)
    };
    let event = Event::new(event);
    let index = match event {
        Event::Request { serial } => match job.admit(id, serial) {
            Ok(child) => child,
            Err(error) => return error.to_errno(),
        },
        _ if job.record(index, event) == Owner::Dying => return 0,
        _ => index,
    };
    let outcome = match job.settings.seed {
        Some(_) => job.react_at_random(id, event),
        None => job.react(index, id, event),
    };
    match outcome.inspect_err(|_| job.table().figures.failed += 1) {
        Ok(Next::Continue) => 0,
        // The handler of a multicast event must return zero.
        _ if matches!(event, Event::Joined | Event::JoinFailed) => {
            job.finish(index);
            0
        }
        _ => job.end(index, id),
    }
}

pub(crate) enum Next {
    Continue,
    End,
}

impl Job {
    fn admit(&self, id: &Id, serial: usize) -> Result<usize> {
        let mut table = self.table();
        let queue = self.settings.answer == Answer::Queue;
        let slot = match queue {
            true if table.figures.queued >= self.settings.backlog => Err(ENOMEM),
            true => self.adopt(&mut table, id, Owner::Command),
            false => self.adopt(&mut table, id, Owner::Handler),
        };
        match slot {
            Ok(_) => table.take_request(serial),
            Err(_) => table.figures.turned_away += 1,
        }
        table.figures.queued += usize::from(queue && slot.is_ok());
        slot.map_err(|_| ENOMEM)
    }

    fn record(&self, index: usize, event: Event) -> Owner {
        let mut table = self.table();
        let slot = table.slots[index];
        match event {
            Event::Response | Event::Established | Event::Joined => {
                table.figures.established += 1;
                table.set_connected(index, event != Event::Joined);
                if slot.awaited {
                    // There is room for each id that the command starts.
                    let latency = self.now_ns() - slot.started_ns;
                    let _ = table.latencies.push_within_capacity(latency);
                }
            }
            Event::Disconnected if slot.disconnected => table.figures.disconnected_again += 1,
            Event::Disconnected => {
                table.figures.disconnected += 1;
                table.slots[index].disconnected = true;
                table.set_connected(index, false);
            }
            Event::Rejected => table.figures.rejected += 1,
            Event::Unreachable => table.figures.unreachable += 1,
            Event::Removed => table.figures.removed += 1,
            Event::Failed | Event::JoinFailed => table.figures.failed += 1,
            _ => {}
        }
        slot.owner
    }

    fn react(&self, index: usize, id: &Id, event: Event) -> Result<Next> {
        let settings = &self.settings;
        match event {
            Event::AddrResolved => id.resolve_route()?,
            Event::RouteResolved => {
                sleep_us(settings.sleep_us);
                self.prepare_qp(id)?;
                id.connect()?;
            }
            Event::Request { .. } => return self.answer(index, id),
            Event::Response => {
                sleep_us(settings.sleep_us);
                id.establish()?;
                return self.succeed(index, id);
            }
            Event::Established => return self.succeed(index, id),
            Event::Disconnected => {
                // This answers the peer's DREQ, and has no effect after our own.
                let _ = id.disconnect();
                if !settings.keep {
                    return Ok(Next::End);
                }
                self.finish(index);
            }
            Event::Other => {}
            _ => return Ok(Next::End),
        }
        Ok(Next::Continue)
    }

    fn answer(&self, index: usize, id: &Id) -> Result<Next> {
        sleep_us(self.settings.sleep_us);
        match self.settings.answer {
            Answer::Reject => return id.reject().map(|()| Next::End),
            Answer::Queue => self.announce(|table| table.push_ready(index)),
            Answer::Accept => {
                self.prepare_qp(id)?;
                id.accept()?;
                if id.is_datagram() {
                    return Ok(Next::End);
                }
            }
        }
        Ok(Next::Continue)
    }

    /// A client that does not hold its connections starts to close them at once.
    fn succeed(&self, index: usize, id: &Id) -> Result<Next> {
        if id.is_datagram() {
            return Ok(Next::End);
        }
        let client = self.table().slots[index].awaited;
        if client && self.settings.hold {
            self.finish(index);
        } else if client {
            id.disconnect()?;
        }
        Ok(Next::Continue)
    }
}
