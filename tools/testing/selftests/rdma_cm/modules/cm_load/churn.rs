// SPDX-License-Identifier: GPL-2.0

//! Random calls and random handlers. Most move an id forward, so that deep states are reached.

use core::net::{Ipv4Addr, SocketAddr};

use kernel::{prelude::*, sync::atomic::Relaxed};

use crate::{
    events::{Event, Next},
    id::Id,
    job::{sleep_us, Job},
};

impl Job {
    /// A number below `limit`, by SplitMix64.
    fn roll(&self, limit: usize) -> usize {
        let mut x = self.random.fetch_add(0x9e37_79b9_7f4a_7c15, Relaxed);
        x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (x ^ (x >> 31)) as usize % limit.max(1)
    }

    fn turn(&self) -> usize {
        self.roll(1 << 16)
    }

    fn random_group(&self) -> SocketAddr {
        SocketAddr::new(Ipv4Addr::new(239, 1, 1, self.roll(3) as u8).into(), 0)
    }

    fn resolve_at_random(&self, id: &Id) -> Result {
        let source = self.settings.source(self.turn());
        let destination = self.settings.destination(self.turn())?;
        id.resolve_addr(source.filter(|_| self.roll(4) == 0), destination)
    }

    /// Many of these calls come in the wrong state, and rightly fail.
    pub(crate) fn call_at_random(&self) -> Result {
        if current!().signal_pending() {
            return Err(EINTR);
        }
        let index = self.roll(self.settings.ids);
        if let Some(id) = self.claim(index) {
            let destroy = self.roll(6) == 0;
            if !destroy {
                let _ = self.disturb(id);
            }
            self.release(index, destroy);
        } else if let Ok((index, id)) = self.create(self.roll(4) == 0) {
            let failed = self.begin(id).is_err();
            self.release(index, failed || self.roll(8) == 0);
        }
        sleep_us(self.roll(20_000) as i64 - 10_000);
        Ok(())
    }

    fn begin(&self, id: &Id) -> Result {
        if self.roll(8) == 0 {
            id.reuse_address()?;
        }
        match self.roll(8) {
            0..=2 => {
                id.bind(self.settings.service(self.turn()))?;
                id.listen(self.roll(4))
            }
            3 if id.is_datagram() => {
                id.bind(self.settings.source(self.turn()).ok_or(EINVAL)?)?;
                id.join(self.random_group())
            }
            _ => self.resolve_at_random(id),
        }
    }

    fn disturb(&self, id: &Id) -> Result {
        match self.roll(14) {
            0 => id.bind(self.settings.service(self.turn())),
            1 => id.listen(self.roll(4)),
            2 => self.resolve_at_random(id),
            3 => id.resolve_route(),
            4 => id.locked(|| id.connect()),
            5 | 6 => id.locked(|| id.accept()),
            7 => id.locked(|| id.reject()),
            8 => id.notify_established(),
            9 => id.join(self.random_group()),
            10 => {
                id.leave(self.random_group());
                Ok(())
            }
            _ => id.locked(|| id.disconnect()),
        }
    }

    pub(crate) fn react_at_random(&self, id: &Id, event: Event) -> Result<Next> {
        match self.roll(16) {
            _ if event == Event::Removed => return Ok(Next::End),
            0 => return Ok(Next::End),
            1 => return Ok(Next::Continue),
            2 | 3 => sleep_us(self.roll(20_000) as i64),
            _ => {}
        }
        match event {
            Event::AddrResolved => id.resolve_route()?,
            Event::RouteResolved => id.connect()?,
            Event::Request { .. } | Event::Response if self.roll(8) == 0 => id.reject()?,
            Event::Request { .. } => id.accept()?,
            Event::Response => id.establish()?,
            Event::Established if self.roll(3) == 0 => id.disconnect()?,
            Event::Disconnected => id.disconnect()?,
            Event::Rejected | Event::Unreachable | Event::Failed => return Ok(Next::End),
            _ => {}
        }
        Ok(Next::Continue)
    }
}
