// SPDX-License-Identifier: GPL-2.0

//! What the modules tell an administrator, as text.
//!
//! Every value prints as exactly one blank-separated field, `-` if it is unknown, so that `awk`
//! finds the same column on every line.

use core::fmt::{self, Display, Formatter, Write};
use core::net::{Ipv6Addr, SocketAddr};

const UNKNOWN: &str = "-";

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint {
    /// Not known yet.
    Unknown,
    /// An IP address and port.
    Ip(SocketAddr),
    /// A GID.
    Gid([u8; 16]),
    /// A GID and a service id.
    Service([u8; 16], u64),
}

/// The service ids of rdma_cm's port spaces (IPOIB, TCP, UDP and IB), less their 16-bit port.
const PORT_SPACES: [u64; 4] = [0x0002, 0x0106, 0x0111, 0x013f];

impl Display for Endpoint {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let address = |gid| Ipv6Addr::from(gid).to_canonical();
        match *self {
            Self::Unknown => f.write_str(UNKNOWN),
            Self::Ip(socket) => socket.fmt(f),
            Self::Gid(gid) => address(gid).fmt(f),
            Self::Service(gid, id) if PORT_SPACES.contains(&(id >> 16)) => {
                SocketAddr::new(address(gid), id as u16).fmt(f)
            }
            Self::Service(gid, id) => write!(f, "[{}]:{id:#018x}", address(gid)),
        }
    }
}

/// The name of a device, module or process. Users choose these, so it is escaped when printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name([u8; 64]);

impl Name {
    /// No name.
    pub const NONE: Self = Self([0; 64]);

    /// Keeps `bytes` up to the first NUL, and 64 of them at most.
    pub fn new(bytes: &[u8]) -> Self {
        let mut name = Self::NONE;
        for (kept, byte) in name.0.iter_mut().zip(before_nul(bytes)) {
            *kept = *byte;
        }
        name
    }

    /// The name as it was given.
    pub fn as_bytes(&self) -> &[u8] {
        before_nul(&self.0)
    }
}

/// The part of `bytes` that C would take for the string.
pub(crate) fn before_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or(bytes)
}

impl Display for Name {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if *self == Self::NONE {
            return f.write_str(UNKNOWN);
        }
        self.as_bytes().iter().try_for_each(|&byte| {
            if byte.is_ascii_graphic() && byte != b'\\' {
                f.write_char(byte.into())
            } else {
                write!(f, "\\x{byte:02x}")
            }
        })
    }
}

/// Whom an id belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// Nobody, or not known here.
    Unknown,
    /// A kernel module.
    Kernel(Name),
    /// A process, by its name and its id in the first PID namespace.
    Process(Name, i32),
}

impl Owner {
    /// The module in a symbol that the kernel has printed as `function [module]`.
    pub fn of_symbol(printed: &[u8]) -> Self {
        let last_word = before_nul(printed).rsplit(|&byte| byte == b' ').next();
        match last_word {
            Some([b'[', module @ .., b']']) => Self::Kernel(Name::new(module)),
            _ => Self::Unknown,
        }
    }
}

impl Display for Owner {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => f.write_str(UNKNOWN),
            Self::Kernel(module) => write!(f, "[{module}]"),
            Self::Process(name, pid) => write!(f, "{name}:{pid}"),
        }
    }
}

/// Nanoseconds, which print as seconds to the microsecond.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seconds(pub u64);

impl Display for Seconds {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let micros = self.0 / 1000;
        write!(f, "{}.{:06}", micros / 1_000_000, micros % 1_000_000)
    }
}

/// What was being tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Taking an address and port.
    Bind,
    /// Starting to listen.
    Listen,
    /// Finding the device and the next hop.
    ResolveAddr,
    /// Finding the path.
    ResolveRoute,
    /// Finding a service by name or id.
    ResolveService,
    /// The active side of a connection or a SIDR exchange.
    Connect,
    /// The passive side.
    Accept,
    /// Closing a connection.
    Disconnect,
    /// Joining a multicast group.
    Join,
}

impl Display for Operation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bind => "bind",
            Self::Listen => "listen",
            Self::ResolveAddr => "resolve_addr",
            Self::ResolveRoute => "resolve_route",
            Self::ResolveService => "resolve_service",
            Self::Connect => "connect",
            Self::Accept => "accept",
            Self::Disconnect => "disconnect",
            Self::Join => "join",
        })
    }
}

/// An operation that failed, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure<C> {
    /// What was being tried.
    pub operation: Operation,
    /// The end that asked to connect.
    pub source: Endpoint,
    /// The end that it asked for.
    pub destination: Endpoint,
    /// The local RDMA device.
    pub device: Name,
    /// The local id's owner.
    pub owner: Owner,
    /// Prints as words, on one line.
    pub cause: C,
}

impl<C: Display> Display for Failure<C> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {} {} {} {} {}",
            self.operation, self.source, self.destination, self.device, self.owner, self.cause
        )
    }
}

/// A set of things to count. [`counters!`](crate::counters) declares one.
pub trait Counter: Copy {
    /// Every counter's name.
    const NAMES: &'static [&'static str];

    /// This counter's place in [`Self::NAMES`].
    fn index(self) -> usize;
}

/// Declares an enum that implements [`Counter`](crate::report::Counter).
#[macro_export]
macro_rules! counters {
    (
        $(#[$meta:meta])* $vis:vis enum $set:ident {
            $($(#[$counter_meta:meta])* $counter:ident = $name:literal),+ $(,)?
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $vis enum $set {
            $($(#[$counter_meta])* #[doc = concat!("Shown as `", $name, "`.")] $counter),+
        }

        impl $crate::report::Counter for $set {
            const NAMES: &'static [&'static str] = &[$($name),+];

            fn index(self) -> usize {
                self as usize
            }
        }
    };
}

/// A range of durations in a histogram. Each is twice as wide as the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bucket(pub usize);

impl Bucket {
    /// The last bucket starts at 134 s and has no end.
    pub const COUNT: usize = 29;

    /// The bucket that holds a duration.
    pub fn holding(nanoseconds: u64) -> Self {
        let bits = u64::BITS - (nanoseconds / 1000).leading_zeros();
        Self((bits as usize).min(Self::COUNT - 1))
    }
}

/// Prints two fields: the first microsecond in the bucket, and the first after it.
impl Display for Bucket {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let end = 1u64 << self.0.min(Self::COUNT - 1);
        if self.0 < Self::COUNT - 1 {
            write!(f, "{} {end}", end / 2)
        } else {
            write!(f, "{} inf", end / 2)
        }
    }
}
