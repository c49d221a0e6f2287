// SPDX-License-Identifier: GPL-2.0

//! Big-endian bit fields, and tables of them.

use super::{Mad, Subject};
use crate::{time::Timeout, CommId, FlowLabel, Gid, Guid, Psn, Qpn, RejectReason, ServiceId};

/// A value that occupies `width` bits of a MAD, `at` bits from its start.
pub(super) trait Field {
    fn read(mad: &Mad, at: usize, width: usize) -> Self;
    fn write(&self, mad: &mut Mad, at: usize, width: usize);
}

/// A field of up to 64 bits lies in the 8 bytes from its first. This gives the index of that byte,
/// the bits to the field's right, and its mask.
#[inline(always)]
const fn place(at: usize, width: usize) -> (usize, usize, u64) {
    (at / 8, 64 - at % 8 - width, u64::MAX >> (64 - width))
}

impl Field for u64 {
    #[inline(always)]
    fn read(mad: &Mad, at: usize, width: usize) -> Self {
        let (first, shift, mask) = place(at, width);
        let word = mad.get(first..).and_then(<[u8]>::first_chunk);
        word.map_or(0, |word| (u64::from_be_bytes(*word) >> shift) & mask)
    }

    /// The field must be zero beforehand.
    #[inline(always)]
    fn write(&self, mad: &mut Mad, at: usize, width: usize) {
        let (first, shift, mask) = place(at, width);
        if let Some(word) = mad.get_mut(first..).and_then(<[u8]>::first_chunk_mut) {
            *word = (u64::from_ne_bytes(*word) | ((self & mask) << shift).to_be()).to_ne_bytes();
        }
    }
}

macro_rules! numeric {
    ($($type:ty: $from:expr, $to:expr;)*) => {$(
        impl Field for $type {
            #[inline(always)]
            fn read(mad: &Mad, at: usize, width: usize) -> Self {
                $from(Field::read(mad, at, width))
            }

            #[inline(always)]
            fn write(&self, mad: &mut Mad, at: usize, width: usize) {
                Field::write(&$to(*self), mad, at, width)
            }
        }
    )*};
}

numeric! {
    u32: |bits: u64| bits as u32, u64::from;
    u16: |bits: u64| bits as u16, u64::from;
    u8: |bits: u64| bits as u8, u64::from;
    bool: |bits: u64| bits != 0, u64::from;
    CommId: CommId, |id: CommId| id.0;
    Guid: Guid, |guid: Guid| guid.0;
    ServiceId: ServiceId, |id: ServiceId| id.0;
    RejectReason: RejectReason, |reason: RejectReason| reason.0;
    Subject: Subject, |subject: Subject| subject.0;
    Qpn: Qpn::new, Qpn::get;
    Psn: Psn::new, Psn::get;
    FlowLabel: FlowLabel::new, FlowLabel::get;
    Timeout: Timeout::new, Timeout::get;
}

impl Field for Gid {
    #[inline(always)]
    fn read(mad: &Mad, at: usize, _: usize) -> Self {
        let bytes = mad.get(at / 8..).and_then(<[u8]>::first_chunk);
        Gid(bytes.copied().unwrap_or_default())
    }

    #[inline(always)]
    fn write(&self, mad: &mut Mad, at: usize, _: usize) {
        if let Some(bytes) = mad.get_mut(at / 8..).and_then(<[u8]>::first_chunk_mut) {
            *bytes = self.0;
        }
    }
}

/// Declares a structure from rows of `name: Type = byte, bit, width;`, as the InfiniBand
/// specification tabulates them. Bit 0 is a byte's most significant.
macro_rules! layout {
    ($(
        $(#[$doc:meta])*
        $name:ident { $($field:ident: $type:ty = $byte:literal, $bit:literal, $width:literal;)* }
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[expect(missing_docs)]
        pub struct $name {
            $(pub $field: $type,)*
        }

        impl Field for $name {
            #[inline(always)]
            fn read(mad: &Mad, at: usize, _: usize) -> Self {
                Self { $($field: Field::read(mad, at + $byte * 8 + $bit, $width),)* }
            }

            #[inline(always)]
            fn write(&self, mad: &mut Mad, at: usize, _: usize) {
                $(self.$field.write(mad, at + $byte * 8 + $bit, $width);)*
            }
        }
    )*};
}
pub(super) use layout;
