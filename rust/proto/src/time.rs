// SPDX-License-Identifier: GPL-2.0

//! Time, as the caller supplies it. All arithmetic saturates.

use core::ops::{Add, Div, Mul, Sub};

const NANOS_PER_MILLI: u64 = 1_000_000;

/// A point on a monotonic clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(u64);

impl Instant {
    /// Later than any other.
    pub const NEVER: Self = Self(u64::MAX);

    /// The instant this many nanoseconds after the clock's origin.
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// Nanoseconds since the clock's origin.
    pub const fn nanos(self) -> u64 {
        self.0
    }
}

/// A length of time, in whole milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(u32);

impl Span {
    /// No time.
    pub const ZERO: Self = Self(0);

    /// This many milliseconds.
    pub const fn from_millis(millis: u32) -> Self {
        Self(millis)
    }

    /// The number of milliseconds.
    pub const fn millis(self) -> u32 {
        self.0
    }
}

impl Add<Span> for Instant {
    type Output = Self;
    fn add(self, span: Span) -> Self {
        Self(
            self.0
                .saturating_add(u64::from(span.0).saturating_mul(NANOS_PER_MILLI)),
        )
    }
}

impl Sub for Instant {
    type Output = Span;
    /// Rounds up, so that a timer set from the result never fires early.
    fn sub(self, earlier: Self) -> Span {
        let millis = self.0.saturating_sub(earlier.0).div_ceil(NANOS_PER_MILLI);
        Span(u32::try_from(millis).unwrap_or(u32::MAX))
    }
}

impl Add for Span {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Span {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Mul<u32> for Span {
    type Output = Self;
    fn mul(self, factor: u32) -> Self {
        Self(self.0.saturating_mul(factor))
    }
}

impl Div<u32> for Span {
    type Output = Self;
    fn div(self, parts: u32) -> Self {
        Self(self.0 / parts.max(1))
    }
}

/// A 5-bit InfiniBand time: 4.096 µs times two to this power.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timeout(u8);

impl Timeout {
    /// The time with this exponent, or the longest there is.
    pub const fn new(exponent: u8) -> Self {
        Self(if exponent > 31 { 31 } else { exponent })
    }

    /// The exponent.
    pub const fn get(self) -> u8 {
        self.0
    }

    /// The length as Linux peers reckon it: exponent 8 is a millisecond, and none is shorter.
    pub const fn span(self) -> Span {
        Span(1 << self.0.saturating_sub(8))
    }

    /// Twice as long.
    pub const fn doubled(self) -> Self {
        Self::new(self.0 + 1)
    }

    /// Half as long.
    pub const fn halved(self) -> Self {
        Self(self.0.saturating_sub(1))
    }

    /// The sum, to the nearest power of two: the shorter time counts only if it is at least half
    /// the longer.
    pub fn plus(self, other: Self) -> Self {
        let longer = self.max(other);
        if self.0.abs_diff(other.0) <= 1 {
            longer.doubled()
        } else {
            longer
        }
    }
}
