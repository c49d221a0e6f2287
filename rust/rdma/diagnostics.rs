// SPDX-License-Identifier: GPL-2.0

//! A module's directory in debugfs: recent failures, live ids, counters and times to connect.

#![forbid(unsafe_code)]

use crate::debugfs::{Directory, File, Table};
use core::fmt::{Display, Write};
use core::marker::PhantomData;
use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, SpinLockIrq,
    },
    time::{ClockSource, RealTime},
};
use proto::report::{Bucket, Counter, Failure, Seconds};

/// How many failures are kept.
const KEPT: usize = 1024;

/// The last [`KEPT`] of a numbered series of records.
struct Ring<T> {
    /// Record `n` is at `n % KEPT`. There is room for all from the start.
    slots: KVVec<T>,
    total: u64,
}

impl<T: Copy> Ring<T> {
    fn push(&mut self, record: T) {
        match self.slots.get_mut(self.total as usize % KEPT) {
            Some(slot) => *slot = record,
            None => drop(self.slots.push_within_capacity(record)),
        }
        self.total = self.total.wrapping_add(1);
    }

    /// The oldest record whose number is at least `from`.
    fn first_from(&self, from: u64) -> Option<(u64, T)> {
        let number = from.max(self.total.saturating_sub(KEPT as u64));
        let record = self.slots.get(number as usize % KEPT)?;
        (number < self.total).then_some((number, *record))
    }
}

/// What a module records for administrators. `C` is a failure's cause and `K` the set of counters.
///
/// Recording works in any context, and neither allocates nor formats.
#[pin_data]
pub struct Diagnostics<C, K> {
    /// Innermost: no other lock is taken under it.
    #[pin]
    failures: SpinLockIrq<Ring<(Seconds, Failure<C>)>>,
    counts: KVec<Atomic<u64>>,
    connect_times: KVec<Atomic<u64>>,
    counters: PhantomData<fn(K)>,
}

fn zeros(len: usize) -> Result<KVec<Atomic<u64>>> {
    let mut counts = KVec::with_capacity(len, GFP_KERNEL)?;
    for _ in 0..len {
        counts.push(Atomic::new(0), GFP_KERNEL)?;
    }
    Ok(counts)
}

#[inline]
fn increment(counts: &[Atomic<u64>], index: usize) {
    if let Some(count) = counts.get(index) {
        count.add(1, Relaxed);
    }
}

impl<C: Copy + Display + Send + 'static, K: Counter + 'static> Diagnostics<C, K> {
    /// Allocates all the memory that recording will need.
    pub fn new() -> Result<Arc<Self>> {
        let slots = KVVec::with_capacity(KEPT, GFP_KERNEL)?;
        Arc::pin_init(
            try_pin_init!(Self {
                failures <- new_spinlock_irq!(Ring { slots, total: 0 }),
                counts: zeros(K::NAMES.len())?,
                connect_times: zeros(Bucket::COUNT)?,
                counters: PhantomData,
            }),
            GFP_KERNEL,
        )
    }

    /// Keeps `failure` with the time of day, in place of the oldest if the ring is full.
    #[cold]
    pub fn record(&self, failure: Failure<C>) {
        let now = Seconds(RealTime::ktime_get().try_into().unwrap_or(0));
        self.failures.lock().push((now, failure));
    }

    /// Adds one to `counter`.
    pub fn count(&self, counter: K) {
        increment(&self.counts, counter.index());
    }

    /// Notes how long a connection took to establish.
    pub fn connected(&self, nanoseconds: u64) {
        increment(&self.connect_times, Bucket::holding(nanoseconds).0);
    }

    /// Shows these records, and the module's list of `ids`, in the debugfs directory `name`.
    pub fn publish(
        self: &Arc<Self>,
        module: &'static ThisModule,
        name: &CStr,
        ids: impl Table,
    ) -> Result<Directory> {
        let file = |name, heading, row| {
            let of = self.clone();
            File::new(name, View { of, heading, row })
        };
        let files = [
            file(
                c"failures",
                "time operation source destination device owner cause",
                Self::failure_row as Row<Self>,
            )?,
            file(c"counters", "name value", Self::counter_row)?,
            file(c"connect_time", "from_us to_us count", Self::bucket_row)?,
            File::new(c"ids", ids)?,
        ];
        Directory::new(module, name, files)
    }

    fn failure_row(&self, from: u64, out: &mut dyn Write) -> Option<u64> {
        let (number, (time, failure)) = self.failures.lock().first_from(from)?;
        let _ = writeln!(out, "{time} {failure}");
        Some(number)
    }

    fn counter_row(&self, from: u64, out: &mut dyn Write) -> Option<u64> {
        let index = usize::try_from(from).ok()?;
        let count = self.counts.get(index)?.load(Relaxed);
        let _ = writeln!(out, "{} {count}", K::NAMES.get(index)?);
        Some(from)
    }

    fn bucket_row(&self, from: u64, out: &mut dyn Write) -> Option<u64> {
        let index = usize::try_from(from).ok()?;
        let count = self.connect_times.get(index)?.load(Relaxed);
        let _ = writeln!(out, "{} {count}", Bucket(index));
        Some(from)
    }
}

type Row<T> = fn(&T, u64, &mut dyn Write) -> Option<u64>;

/// One of the tables that a `T` can be shown as.
struct View<T> {
    of: Arc<T>,
    heading: &'static str,
    row: Row<T>,
}

impl<T: Send + Sync + 'static> Table for View<T> {
    fn heading(&self) -> &'static str {
        self.heading
    }

    fn row(&self, from: u64, out: &mut dyn Write) -> Option<u64> {
        (self.row)(&self.of, from, out)
    }
}
