// SPDX-License-Identifier: GPL-2.0

//! Runs commands and times them.

use core::mem;

use kernel::prelude::*;

use crate::{
    floor::Floor,
    id::Id,
    job::{sleep_us, Job},
    settings::{Command, Verb},
    table::Table,
};

/// Found a bit at a time, since objtool cannot follow the sorts in `core`.
fn percentile(values: &[usize], percent: usize) -> usize {
    let rank = (values.len() * percent).div_ceil(100);
    (0..usize::BITS).rev().fold(0, |found, bit| {
        let guess = found | 1 << bit;
        let below = values.iter().filter(|&&value| value < guess).count();
        if below < rank {
            guess
        } else {
            found
        }
    })
}

impl Job {
    pub(crate) fn run(&self, command: &Command, floor: &mut Option<KBox<Floor>>) -> Result {
        let timed = matches!(command.verb, Verb::Connect | Verb::Join);
        let room = KVVec::with_capacity(if timed { command.count } else { 0 }, GFP_KERNEL)?;
        // Freeing may sleep, so the old vector outlives the lock.
        let _old = mem::replace(&mut self.table().latencies, room);

        let start = self.now_ns();
        self.perform(command, floor)?;
        let elapsed_ns = self.now_ns() - start;

        let latencies = mem::take(&mut self.table().latencies);
        let percentiles = [50, 99, 100].map(|percent| percentile(&latencies, percent));
        let figures = &mut self.table().figures;
        figures.elapsed_ns = elapsed_ns;
        [figures.median_ns, figures.p99_ns, figures.max_ns] = percentiles;
        Ok(())
    }

    fn perform(&self, command: &Command, floor: &mut Option<KBox<Floor>>) -> Result {
        let settings = &self.settings;
        let mut turns = 0..command.count;
        match command.verb {
            Verb::Listen => turns.try_for_each(|turn| {
                self.with_new_id(true, |id| {
                    id.bind(settings.service(turn))?;
                    id.listen(settings.backlog)
                })
            }),
            Verb::Bind => turns.try_for_each(|turn| {
                self.with_new_id(settings.hold, |id| id.bind(settings.service(turn)))
            }),
            Verb::Accept => turns.try_for_each(|_| self.accept_next(command.pace_us)),
            Verb::Connect => self.overlap(command, !settings.hold, |turn| {
                self.start(settings.datagram, |id| {
                    id.resolve_addr(settings.source(turn), settings.destination(turn)?)
                })
            }),
            Verb::Join => self.overlap(command, !settings.hold, |turn| {
                self.start(true, |id| {
                    id.bind(settings.source(turn).ok_or(EINVAL)?)?;
                    id.join(settings.destination(turn)?)
                })
            }),
            Verb::Disconnect => self.disconnect_all(command.window),
            Verb::Destroy if floor.is_some() => Err(EBUSY),
            Verb::Destroy => {
                self.destroy_all();
                Ok(())
            }
            Verb::Floor => {
                let floor = match floor {
                    Some(floor) => floor,
                    none => none.insert(Floor::new(self)?),
                };
                self.overlap(command, true, |_| floor.start())
            }
            Verb::Churn => turns.try_for_each(|_| self.call_at_random()),
        }
    }

    fn with_new_id(&self, keep: bool, call: impl FnOnce(&Id) -> Result) -> Result {
        let (index, id) = self.create(self.settings.datagram)?;
        let result = call(id);
        self.release(index, result.is_err() || !keep);
        result
    }

    /// Starts something whose outcome puts the id on the ready queue.
    fn start(&self, datagram: bool, call: impl FnOnce(&Id) -> Result) -> Result {
        let started_ns = self.now_ns();
        let (index, id) = self.create(datagram)?;
        {
            let slot = &mut self.table().slots[index];
            (slot.awaited, slot.started_ns) = (true, started_ns);
        }
        call(id).inspect_err(|_| self.release(index, true))
    }

    /// Keeps a window of `start`'s operations in flight.
    fn overlap(
        &self,
        command: &Command,
        destroy: bool,
        mut start: impl FnMut(usize) -> Result,
    ) -> Result {
        let mut started = 0;
        for finished in 0..command.count {
            while started < command.count && started - finished < command.window {
                start(started)?;
                started += 1;
                sleep_us(command.pace_us);
            }
            if started == command.count && !command.wait {
                break;
            }
            self.release(self.wait(Table::pop_ready)?, destroy);
        }
        Ok(())
    }

    fn accept_next(&self, pace_us: i64) -> Result {
        let index = self.wait(Table::pop_ready)?;
        sleep_us(pace_us);
        self.table().figures.queued -= 1;
        let id = self.claim(index).ok_or(ENOENT)?;
        let failed = id.locked(|| id.accept()).is_err();
        self.table().figures.failed += usize::from(failed);
        self.release(index, failed);
        Ok(())
    }

    fn disconnect_all(&self, window: usize) -> Result {
        let mut untouched = self.table().figures.connected;
        for index in 0..self.settings.ids {
            if !self.table().slots[index].connected {
                continue;
            }
            let closing = |table: &Table| table.figures.connected.saturating_sub(untouched);
            self.wait(|table| (closing(table) < window).then_some(()))?;
            untouched = untouched.saturating_sub(1);
            if let Some(id) = self.claim(index) {
                let failed = id.disconnect().is_err();
                self.release(index, failed);
            }
        }
        self.wait(|table| (table.figures.connected == 0).then_some(()))
    }
}
