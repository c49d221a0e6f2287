// SPDX-License-Identifier: GPL-2.0

//! The Q_Key of a datagram id.

use core::num::NonZeroU32;

/// A Q_Key. Zero means "none" throughout the interface, so it is not one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QKey(NonZeroU32);

impl QKey {
    /// The default, outside the IPoIB port space.
    pub const WELL_KNOWN: u32 = 0x0123_4567;

    /// The key with that value, unless it is zero.
    pub fn new(value: u32) -> Option<Self> {
        NonZeroU32::new(value).map(Self)
    }

    /// The value.
    pub fn get(self) -> u32 {
        self.0.get()
    }
}

/// A key was offered that is zero, or differs from the one in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QKeyConflict;

/// Holds a key that can be set once and never replaced.
#[derive(Clone, Copy, Debug, Default)]
pub struct QKeySlot(Option<QKey>);

impl QKeySlot {
    /// Uses this key.
    pub fn set(&mut self, value: u32) -> Result<QKey, QKeyConflict> {
        let key = QKey::new(value).ok_or(QKeyConflict)?;
        if *self.0.get_or_insert(key) == key {
            Ok(key)
        } else {
            Err(QKeyConflict)
        }
    }

    /// Uses the default, unless a key is set.
    pub fn or_default<E>(&mut self, default: impl FnOnce() -> Result<u32, E>) -> Result<u32, E> {
        if self.0.is_none() {
            self.0 = QKey::new(default()?);
        }
        Ok(self.0.map_or(0, QKey::get))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn well_known() -> Result<u32, ()> {
        Ok(QKey::WELL_KNOWN)
    }

    #[test]
    fn a_key_is_never_replaced() {
        let mut slot = QKeySlot::default();
        assert_eq!(slot.set(0), Err(QKeyConflict));
        assert!(slot.set(7).is_ok() && slot.set(7).is_ok());
        assert_eq!(slot.set(8), Err(QKeyConflict));
        assert_eq!(slot.or_default(well_known), Ok(7));
    }

    #[test]
    fn the_default_counts_as_set() {
        let mut slot = QKeySlot::default();
        assert_eq!(slot.or_default(|| Err(())), Err(()));
        assert_eq!(slot.or_default(well_known), Ok(QKey::WELL_KNOWN));
        assert_eq!(slot.set(7), Err(QKeyConflict));
    }
}
