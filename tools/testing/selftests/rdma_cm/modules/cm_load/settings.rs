// SPDX-License-Identifier: GPL-2.0

//! What user space writes: `name=value` words.

use core::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    str::FromStr,
};

use kernel::prelude::*;

/// What a listener does with a request.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Answer {
    #[default]
    Accept,
    Reject,
    /// Queues it for [`Verb::Accept`], and returns `-ENOMEM` past the backlog, as ucma does.
    Queue,
}

/// Fixed for the life of a job.
#[derive(Default)]
pub(crate) struct Settings {
    /// The most ids that exist at once.
    pub(crate) ids: usize,
    /// Local and remote addresses, and consecutive ports, each used in turn.
    src: KVec<IpAddr>,
    dst: KVec<IpAddr>,
    port: u16,
    ports: usize,
    /// Use SIDR rather than connections.
    pub(crate) datagram: bool,
    /// Give each id a QP rather than a made-up QP number.
    pub(crate) qp: bool,
    /// Leave an id in place once it is connected, joined or bound.
    pub(crate) hold: bool,
    /// Leave an id in place once it is disconnected.
    pub(crate) keep: bool,
    pub(crate) answer: Answer,
    pub(crate) backlog: usize,
    /// Sleep on ROUTE_RESOLVED, the request and the response, as QP commands do.
    pub(crate) sleep_us: i64,
    /// Makes handlers act at random. See [`Verb::Churn`].
    pub(crate) seed: Option<u64>,
    /// The floor's next hop, as a number.
    pub(crate) mac: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verb {
    /// Makes `count` listeners.
    Listen,
    /// Accepts `count` queued requests, one every `pace_us`.
    Accept,
    /// Makes `count` connections or SIDR exchanges, `window` at a time.
    Connect,
    /// Joins the groups in `dst` with `count` ids, `window` at a time.
    Join,
    /// Binds `count` ids.
    Bind,
    /// Disconnects every connection, `window` at a time.
    Disconnect,
    /// Destroys every id.
    Destroy,
    /// Sends the datagrams of `count` cycles with no CM. The peer needs a `count` of 0 first.
    Floor,
    /// Makes `count` random calls.
    Churn,
}

pub(crate) struct Command {
    pub(crate) verb: Verb,
    pub(crate) count: usize,
    pub(crate) window: usize,
    pub(crate) pace_us: i64,
    /// If false, returns as soon as the last operation has started.
    pub(crate) wait: bool,
}

fn value<T: FromStr>(text: &str) -> Result<T> {
    text.parse().map_err(|_| EINVAL)
}

fn addresses(text: &str) -> Result<KVec<IpAddr>> {
    let mut list = KVec::new();
    for address in text.split(',') {
        list.push(value(address)?, GFP_KERNEL)?;
    }
    Ok(list)
}

fn in_turn(list: &[IpAddr], turn: usize) -> Option<IpAddr> {
    list.get(turn.checked_rem(list.len())?).copied()
}

impl Settings {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let mut this = Self::default();
        for word in text.split_ascii_whitespace() {
            match word.split_once('=').ok_or(EINVAL)? {
                ("ids", text) => this.ids = value(text)?,
                ("src", text) => this.src = addresses(text)?,
                ("dst", text) => this.dst = addresses(text)?,
                ("port", text) => this.port = value(text)?,
                ("ports", text) => this.ports = value::<u16>(text)?.into(),
                ("datagram", text) => this.datagram = value(text)?,
                ("qp", text) => this.qp = value(text)?,
                ("hold", text) => this.hold = value(text)?,
                ("keep", text) => this.keep = value(text)?,
                ("answer", "accept") => this.answer = Answer::Accept,
                ("answer", "reject") => this.answer = Answer::Reject,
                ("answer", "queue") => this.answer = Answer::Queue,
                ("backlog", text) => this.backlog = value::<u16>(text)?.into(),
                ("sleep_us", text) => this.sleep_us = value::<u32>(text)?.into(),
                ("seed", text) => this.seed = Some(value(text)?),
                ("mac", text) => this.mac = value(text)?,
                _ => return Err(EINVAL),
            }
        }
        Ok(this)
    }

    fn port(&self, turn: usize) -> u16 {
        self.port.wrapping_add((turn % self.ports.max(1)) as u16)
    }

    /// Where an active id binds, if anywhere.
    pub(crate) fn source(&self, turn: usize) -> Option<SocketAddr> {
        Some(SocketAddr::new(in_turn(&self.src, turn)?, 0))
    }

    /// Where a listener binds.
    pub(crate) fn service(&self, turn: usize) -> SocketAddr {
        let address = in_turn(&self.src, turn).unwrap_or(Ipv4Addr::UNSPECIFIED.into());
        SocketAddr::new(address, self.port(turn))
    }

    pub(crate) fn destination(&self, turn: usize) -> Result<SocketAddr> {
        let address = in_turn(&self.dst, turn).ok_or(EINVAL)?;
        Ok(SocketAddr::new(address, self.port(turn)))
    }
}

impl Command {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let mut words = text.split_ascii_whitespace();
        let mut this = Self {
            verb: match words.next().ok_or(EINVAL)? {
                "listen" => Verb::Listen,
                "accept" => Verb::Accept,
                "connect" => Verb::Connect,
                "join" => Verb::Join,
                "bind" => Verb::Bind,
                "disconnect" => Verb::Disconnect,
                "destroy" => Verb::Destroy,
                "floor" => Verb::Floor,
                "churn" => Verb::Churn,
                _ => return Err(EINVAL),
            },
            count: 1,
            window: 1,
            pace_us: 0,
            wait: true,
        };
        for word in words {
            match word.split_once('=').ok_or(EINVAL)? {
                ("count", text) => this.count = value(text)?,
                ("window", text) => this.window = value::<usize>(text)?.max(1),
                ("pace_us", text) => this.pace_us = value::<u32>(text)?.into(),
                ("wait", text) => this.wait = value(text)?,
                _ => return Err(EINVAL),
            }
        }
        Ok(this)
    }
}
