// SPDX-License-Identifier: GPL-2.0

//! From the mailbox to the consumer's handler, one event at a time.

use super::{Id, Locked, Talk};
use crate::{
    listener::{Lane, Listener},
    port::Port,
    report::Count,
    request,
};
use kernel::{prelude::*, sync::Arc, workqueue::WorkItem};
use proto::{
    effects::Event,
    exchange::Exchange,
    message::{Body, Message},
    path::Path,
};
use rdma::{
    bindings, clock,
    cm::{Circumstances, Report},
    device,
    mad::ReceivedMad,
};

impl WorkItem for Id {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        this.adapter.shared.handlers.started();
        let mut next = Some(this.inner.lock());
        while let Some(inner) = next {
            next = this.deliver_one(inner);
        }
    }
}

impl Id {
    /// Has the mailbox emptied.
    pub(crate) fn schedule(self: &Arc<Self>) {
        // An error means that the work is queued already.
        self.adapter
            .shared
            .handlers
            .dispatch(|queue| queue.enqueue(self.clone()).is_ok());
    }

    /// The same for a new event, which waits for others while its port is behind with its sends.
    pub(crate) fn schedule_arrival(self: &Arc<Self>, port: &Port) {
        if !port.agent.is_backed_up() {
            return self.schedule();
        }
        let adapter = &self.adapter;
        adapter.batch.add(self, &adapter.shared.timers);
        // It may have caught up on another CPU, and found the batch empty.
        if !port.agent.is_backed_up() {
            adapter.batch.flush();
        }
    }

    /// Returns the lock if there may be more to deliver.
    fn deliver_one<'a>(self: &'a Arc<Self>, mut inner: Locked<'a>) -> Option<Locked<'a>> {
        // The work can run on both queues at once.
        if inner.mailbox.is_delivering {
            return None;
        }
        let (event, mut mad) = inner.mailbox.pop()?;
        let request = inner.talk().and_then(|talk| {
            talk.lane
                .zip(talk.pending.as_ref().map(|it| it.listener().clone()))
        });
        if let Some((lane, listener)) = request {
            return self.offer(inner, mad, lane, &listener);
        }
        let (inner, result) = self.call_handler(inner, event, mad.as_mut(), None);
        self.obey(inner, result.unwrap_or(0))
    }

    /// A nonzero result destroys the id, unless another thread is doing so.
    fn obey<'a>(self: &'a Arc<Self>, mut inner: Locked<'a>, result: c_int) -> Option<Locked<'a>> {
        if result == 0 || inner.is_orphan() {
            if let Some(talk) = inner.talk().filter(|talk| talk.exchange.is_in_timewait()) {
                self.arm(talk, clock::now());
            }
            return Some(inner);
        }
        // The lock is kept, or the other queue's worker could deliver one more event.
        self.destroy_locked(inner);
        None
    }

    /// Delivers a request, for the first time or again.
    fn offer<'a>(
        self: &'a Arc<Self>,
        mut inner: Locked<'a>,
        mut mad: Option<ReceivedMad>,
        lane: Lane,
        listener: &Arc<Listener>,
    ) -> Option<Locked<'a>> {
        if lane == Lane::Deferred && !inner.talk().is_some_and(|talk| talk.is_still_asked()) {
            drop(inner);
            self.forget(Count::Expired);
            listener.offer_ended(lane, None);
            return None;
        }
        let (mut inner, result) =
            self.call_handler(inner, Event::Received, mad.as_mut(), Some(listener));
        let Some(result) = result else {
            drop(inner);
            self.turn_away();
            return None;
        };
        let may_defer = result == ENOMEM.to_errno() && inner.mailbox.is_empty();
        let mut refused = None;
        if let Some(talk) = inner.talk() {
            talk.lane =
                (may_defer && talk.exchange.is_unanswered_request()).then_some(Lane::Deferred);
            refused = talk.lane.map(|_| self.clone());
            talk.tidy();
        }
        if refused.is_some() {
            inner.mailbox.push(Event::Received, mad);
            drop(inner);
            if lane == Lane::Fresh {
                self.adapter.count(Count::Deferred);
            }
            listener.offer_ended(lane, refused);
            return None;
        }
        // A destroy waits for `is_delivering`, and a listener's lock is never taken under an id's.
        drop(self.obey(inner, result));
        listener.offer_ended(lane, None);
        Some(self.inner.lock())
    }

    /// Calls the handler without the lock. There is no result if the listener has closed.
    fn call_handler<'a>(
        &'a self,
        mut inner: Locked<'a>,
        event: Event,
        mad: Option<&mut ReceivedMad>,
        listener: Option<&Arc<Listener>>,
    ) -> (Locked<'a>, Option<c_int>) {
        let mut message = Message::blank();
        let mut circumstances = Circumstances::default();
        let report = match (event, mad.zip(inner.talk())) {
            (Event::Unanswered(message), _) => Report::Unanswered(message),
            (Event::Established, _) => Report::Established,
            (Event::TimewaitExit, _) => Report::TimewaitExit,
            (Event::Received, Some((mad, talk))) => {
                if message.read(mad.bytes()).is_err() {
                    return (inner, None);
                }
                self.describe_arrival(talk, &message.body, mad, &mut circumstances);
                let listener = listener.map(|it| &it.id.public);
                Report::Received {
                    message: &message,
                    mad,
                    circumstances: &circumstances,
                    listener,
                }
            }
            // The device has been removed.
            (Event::Received, None) => return (inner, None),
        };
        inner.mailbox.is_delivering = true;
        drop(inner);

        let result = match listener {
            None => Some(self.public.deliver(report)),
            Some(listener) => listener.offer(|| {
                self.public.inherit(&listener.id.public);
                self.public.deliver(report)
            }),
        };
        drop(circumstances.sgid.take());

        let mut inner = self.inner.lock();
        inner.mailbox.is_delivering = false;
        if inner.is_orphan() {
            self.adapter.handler_returned.notify_all();
        }
        (inner, result)
    }

    fn describe_arrival(
        &self,
        talk: &Talk,
        body: &Body,
        mad: &ReceivedMad,
        out: &mut Circumstances,
    ) {
        let address = &talk.route.address;
        let Some(port) = self.adapter.device.port(talk.route.port.number) else {
            return;
        };
        if matches!(body, Body::Req(_) | Body::SidrReq(_) | Body::SidrRep(_)) {
            out.port_number = port.number();
            out.bth_pkey = port.pkey(mad.pkey_index()).unwrap_or(0);
            out.sgid = address.sgid().map(Into::into);
        }
        match (body, &talk.exchange) {
            (Body::Req(req), _) => {
                let arrival = request::arrival(port, mad, address);
                out.primary = Some(with_plain_sgid(
                    port,
                    req.primary_path(arrival, address.hop_limit()),
                ));
                out.alternate = req
                    .alternate_path(arrival)
                    .map(|path| with_plain_sgid(port, path));
            }
            (Body::Rep(rep), Exchange::Connection(it)) => out.remote_qpn = it.qpn_in(rep),
            (Body::Lap(lap), Exchange::Connection(it)) => {
                let (pkey, mtu) = it.pkey_and_mtu();
                out.alternate = Some(lap.path(mad.ib_arrival(port), pkey, mtu));
            }
            _ => {}
        }
    }
}

/// Consumers compare a path's source with their port's GID, and know nothing of OPA addresses.
fn with_plain_sgid(port: device::Port<'_>, mut path: Path) -> Path {
    if port.has(bindings::RDMA_CORE_CAP_OPA_AH) && path.sgid.opa_lid().is_some() {
        path.sgid = port.gid(0).unwrap_or(path.sgid);
    }
    path
}

impl Talk {
    /// Whether the sender of a request is still waiting for an answer.
    fn is_still_asked(&self) -> bool {
        self.exchange.is_unanswered_request()
            && self
                .sender
                .is_some_and(|it| clock::now() < self.started + it.span)
    }
}
