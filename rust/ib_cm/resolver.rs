// SPDX-License-Identifier: GPL-2.0

//! Finding the way back to a RoCE peer.
//!
//! ib_core's resolver sleeps, so a message that needs it is parked, and dispatched again from a
//! work item of that peer's. Messages that arrive together share one answer.

use crate::{
    adapter::Adapter,
    fifo::Fifo,
    port::Port,
    receive::{self, Inbound},
    report::{Cause, Count},
};
use kernel::{prelude::*, rbtree::RBTree, sync::Arc};
use proto::{
    time::{Instant, Span},
    Gid,
};
use rdma::{
    bindings, clock,
    mad::{AhAttr, NextHop, ReceivedMad, RoutingHeader},
};

/// How long an answer is shared.
const FRESH: Span = Span::from_millis(20);
const RECENT_ANSWERS: usize = 128;
/// How many messages may be parked on a port, and how many of them for one peer.
const MAX_PARKED: usize = 4096;
const MAX_PARKED_FOR_PEER: usize = 1024;

/// Everything that an answer depends on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Question {
    peer: Gid,
    local: Gid,
    gid_type: bindings::ib_gid_type,
    vlan: Option<u16>,
}

impl Question {
    fn of(header: &RoutingHeader) -> Self {
        Self {
            peer: header.source,
            local: header.destination,
            gid_type: header.gid_type,
            vlan: header.vlan,
        }
    }

    fn bucket(&self) -> usize {
        self.peer.interface_id() as usize % RECENT_ANSWERS
    }
}

pub(crate) struct Resolver {
    recent: KVec<Option<(Question, NextHop, Instant)>>,
    /// An entry here has a work item, which removes it.
    waiting: RBTree<Question, Fifo<ReceivedMad>>,
    parked: usize,
}

impl Resolver {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            recent: KVec::from_elem(None, RECENT_ANSWERS, GFP_KERNEL)?,
            waiting: RBTree::new(),
            parked: 0,
        })
    }

    /// Whether messages from this sender are parked, so that another would overtake them.
    pub(crate) fn is_busy_with(&self, header: &RoutingHeader) -> bool {
        self.waiting.get(&Question::of(header)).is_some()
    }

    pub(crate) fn recent_answer(&self, header: &RoutingHeader, now: Instant) -> Option<NextHop> {
        let question = Question::of(header);
        let (asked, hop, expires) = (*self.recent.get(question.bucket())?)?;
        (asked == question && now < expires && !self.is_busy_with(header)).then_some(hop)
    }

    fn next_parked(&mut self, question: &Question) -> Option<ReceivedMad> {
        let parked = self.waiting.get_mut(question)?;
        let Some((_, mad)) = parked.pop() else {
            self.waiting.remove(question);
            return None;
        };
        self.parked -= 1;
        Some(mad)
    }
}

/// Sets a message aside until the way back to its sender is known.
pub(crate) fn park(
    adapter: &Arc<Adapter>,
    port: &Arc<Port>,
    header: &RoutingHeader,
    mad: ReceivedMad,
) {
    if let Err(counter) = try_park(adapter, port, Question::of(header), mad) {
        adapter.count(counter);
    }
}

fn try_park(
    adapter: &Arc<Adapter>,
    port: &Arc<Port>,
    question: Question,
    mad: ReceivedMad,
) -> Result<(), Count> {
    let resolver = &mut *port.resolver.lock();
    if resolver.parked >= MAX_PARKED {
        return Err(Count::Overload);
    }
    if resolver.waiting.get(&question).is_none() {
        let inserted =
            resolver
                .waiting
                .try_create_and_insert(question, Fifo::default(), crate::atomic());
        if inserted.is_err() || !spawn(adapter, port, question) {
            resolver.waiting.remove(&question);
        }
    }
    let parked = resolver.waiting.get_mut(&question).ok_or(Count::NoMemory)?;
    if parked.len() >= MAX_PARKED_FOR_PEER {
        return Err(Count::Overload);
    }
    parked.push(mad).map_err(|_| Count::NoMemory)?;
    resolver.parked += 1;
    Ok(())
}

fn spawn(adapter: &Arc<Adapter>, port: &Arc<Port>, question: Question) -> bool {
    let (owner, port) = (adapter.clone(), port.clone());
    let work = move || resolve(&owner, &port, question);
    adapter
        .shared
        .resolvers
        .try_spawn(crate::atomic(), work)
        .is_ok()
}

fn resolve(adapter: &Arc<Adapter>, port: &Arc<Port>, question: Question) {
    let (mut answer, mut expires) = (None, Instant::default());
    let next = || port.resolver.lock().next_parked(&question);
    for done in 0_usize.. {
        // Removing any device waits for this work item, so it serves one answer's worth at most.
        if done >= MAX_PARKED_FOR_PEER || (done > 0 && clock::now() >= expires) {
            let tables = adapter.tables.lock();
            if !tables.closed && spawn(adapter, port, question) {
                return;
            }
        }
        let Some(mad) = next() else {
            return;
        };
        receive::open(adapter, port, mad, |inbound| {
            if clock::now() >= expires {
                answer = ask_ib_core(&inbound);
                expires = clock::now() + FRESH;
                if let Some(recent) = port.resolver.lock().recent.get_mut(question.bucket()) {
                    *recent = answer.map(|hop| (question, hop, expires));
                }
            }
            match answer {
                Some(hop) => receive::dispatch(inbound.resolved(hop)),
                None => adapter.count(Count::Unresolved),
            }
        });
    }
}

fn ask_ib_core(inbound: &Inbound<'_>) -> Option<NextHop> {
    if inbound.adapter.tables.lock().closed {
        return None;
    }
    let address = AhAttr::of_sender(inbound.hardware, &inbound.mad);
    address
        .inspect_err(|&error| inbound.explain(Cause::NoWayBack(error)))
        .ok()?
        .next_hop()
}
