// SPDX-License-Identifier: GPL-2.0

//! What an id tells the administrator.

use super::{Id, Locked, Phase, Role};
use crate::{
    entry::manager,
    explain::{self, endpoint, Cause, Outcome},
};
use core::fmt::{self, Write};
use kernel::prelude::*;
use proto::{
    cma::Addr,
    report::{Failure, Name, Operation, Seconds},
};

fn device_name(inner: &Locked<'_>) -> Name {
    inner
        .attachment()
        .map_or(Name::NONE, |at| Name::new(&at.adapter.device.name()))
}

fn write_field(out: &mut dyn Write, value: Option<impl fmt::Display>) -> fmt::Result {
    match value {
        Some(value) => write!(out, "{value} "),
        None => out.write_str("- "),
    }
}

#[cold]
fn record(
    inner: &Locked<'_>,
    operation: Operation,
    own: Option<Addr>,
    peer: Option<Addr>,
    cause: Cause,
) {
    let (source, destination) = if inner.role == Role::Passive {
        (peer, own)
    } else {
        (own, peer)
    };
    explain::record(Failure {
        operation,
        source: endpoint(source),
        destination: endpoint(destination),
        device: device_name(inner),
        owner: inner.owner(),
        cause,
    });
}

impl Id {
    pub(crate) const HEADING: &'static str = "id comm_id state age source destination device owner";

    pub(crate) fn describe(&self, out: &mut dyn Write) -> fmt::Result {
        let inner = self.shared.lock();
        write_field(out, inner.resource_number())?;
        match inner.ib() {
            Ok(transport) => write!(out, "{:#010x} ", transport.local_id())?,
            Err(_) => write_field(out, None::<u32>)?,
        }
        let age = Seconds(
            rdma::clock::now()
                .nanos()
                .saturating_sub(self.created.nanos()),
        );
        let (source, destination) = (
            endpoint(inner.source()),
            endpoint(inner.destination().filter(|peer| !peer.is_unspecified())),
        );
        writeln!(
            out,
            "{} {age} {source} {destination} {} {}",
            inner.state.name(),
            device_name(&inner),
            inner.owner()
        )
    }

    /// Records a failure, if `outcome` is one, and gives what the caller is to be told.
    pub(super) fn explain(
        &self,
        inner: &Locked<'_>,
        operation: Operation,
        outcome: Outcome,
    ) -> Result {
        outcome.or_else(|_| {
            self.explain_between(
                inner,
                operation,
                inner.source(),
                inner.destination(),
                outcome,
            )
        })
    }

    /// Like [`Self::explain`], for addresses that the id has not taken.
    pub(super) fn explain_between(
        &self,
        inner: &Locked<'_>,
        operation: Operation,
        own: Option<Addr>,
        peer: Option<Addr>,
        outcome: Outcome,
    ) -> Result {
        outcome.map_err(|fault| {
            record(inner, operation, own, peer, fault.cause);
            fault.error
        })
    }

    /// Records why a connection failed.
    pub(super) fn note_failure(&self, inner: &Locked<'_>, cause: Cause) {
        let operation = if inner.role == Role::Passive {
            Operation::Accept
        } else {
            Operation::Connect
        };
        record(inner, operation, inner.source(), inner.destination(), cause);
    }

    /// Records and counts a request that this side turns away.
    pub(super) fn note_refusal(&self, inner: &Locked<'_>, cause: Cause) {
        cause.refusal_counter().add();
        self.note_failure(inner, cause);
    }

    /// Adds to the histogram, if the id was waiting for the answer to a request.
    pub(super) fn note_answered(&self, inner: &Locked<'_>) {
        if let Some(since) = inner
            .state
            .phase()
            .and_then(Phase::waiting_since)
            .filter(|_| inner.role != Role::Passive)
        {
            manager()
                .diagnostics
                .connected(rdma::clock::now().nanos().saturating_sub(since.nanos()));
        }
    }
}
