// SPDX-License-Identifier: GPL-2.0

//! The messages of the InfiniBand communication management class, and their bytes.

mod field;
mod layouts;

use core::ops::Range;
use field::Field;
pub use layouts::*;

/// The length of a management datagram.
pub const MAD_SIZE: usize = 256;

/// The bytes of a management datagram.
pub type Mad = [u8; MAD_SIZE];

const HEADER_SIZE: usize = 24;
/// Where the fixed fields begin, in bits.
const BODY: usize = HEADER_SIZE * 8;
const INFO_SIZE: usize = 72;

/// The header fields that are the same in every CM message.
pub const CM_HEADER: Header = Header {
    base_version: 1,
    class: 7,
    class_version: 2,
    method: 3,
    tid: 0,
    attribute: 0,
    modifier: 0,
};

/// Which message an MRA or a REJ is about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Subject(pub u8);

#[expect(missing_docs)]
impl Subject {
    pub const REQ: Self = Self(0);
    pub const REP: Self = Self(1);
    pub const OTHER: Self = Self(2);
}

/// The types of message, in the order of their attribute ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Kind {
    Req,
    Mra,
    Rej,
    Rep,
    Rtu,
    Dreq,
    Drep,
    SidrReq,
    SidrRep,
    Lap,
    Apr,
}

impl Kind {
    /// Every type.
    pub const ALL: [Self; 11] = {
        use Kind::*;
        [
            Req, Mra, Rej, Rep, Rtu, Dreq, Drep, SidrReq, SidrRep, Lap, Apr,
        ]
    };
    const FIRST_ATTRIBUTE: u16 = 0x10;

    /// The type of a MAD, by its attribute id alone.
    pub fn of(mad: &Mad) -> Option<Self> {
        let index = Header::read(mad, 0, 0)
            .attribute
            .checked_sub(Self::FIRST_ATTRIBUTE)?;
        Self::ALL.get(usize::from(index)).copied()
    }

    /// Where the consumer's private data is. It runs to the end of the MAD.
    pub const fn private_data(self) -> Range<usize> {
        let offset = match self {
            Self::Req => 140,
            Self::Mra => 10,
            Self::Rej | Self::Apr => 84,
            Self::Rep => 36,
            Self::Rtu | Self::Drep => 8,
            Self::Dreq => 12,
            Self::SidrReq => 16,
            Self::SidrRep => 96,
            Self::Lap => 64,
        };
        HEADER_SIZE + offset..MAD_SIZE
    }

    /// Where the additional information is: just before the private data, in types that have any.
    pub const fn info(self) -> Range<usize> {
        let end = self.private_data().start;
        match self {
            Self::Rej | Self::Apr | Self::SidrRep => end - INFO_SIZE..end,
            _ => end..end,
        }
    }
}

/// The fixed fields of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
#[repr(u8)]
pub enum Body {
    Req(Req),
    Mra(Mra),
    Rej(Rej),
    Rep(Rep),
    Rtu(Ids),
    Dreq(Dreq),
    Drep(Ids),
    SidrReq(SidrReq),
    SidrRep(SidrRep),
    Lap(Lap),
    Apr(Ids),
}

/// Why a MAD is not a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParseError {
    /// The attribute id is none of the CM's.
    Unknown,
    /// A version, or the value of a field, is not allowed.
    Malformed,
}

/// The bytes of a message that belong to the consumer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Payload<'a> {
    /// Additional information, in a REJ or a SIDR_REP.
    pub info: &'a [u8],
    /// Private data.
    pub private_data: &'a [u8],
}

impl<'a> Payload<'a> {
    /// The payload of a MAD, at its full padded length.
    pub fn of(kind: Kind, mad: &'a Mad) -> Self {
        Self {
            info: mad.get(kind.info()).unwrap_or_default(),
            private_data: mad.get(kind.private_data()).unwrap_or_default(),
        }
    }

    /// Whether there is nothing in it.
    pub fn is_empty(&self) -> bool {
        self.info.is_empty() && self.private_data.is_empty()
    }

    /// Whether a message of this type has room for it.
    pub fn fits(&self, kind: Kind) -> bool {
        self.info.len() <= kind.info().len() && self.private_data.len() <= kind.private_data().len()
    }
}

/// A message without its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    /// The transaction id, which an answer repeats.
    pub tid: u64,
    /// The attribute modifier, which carries enhanced connection establishment options.
    pub modifier: u32,
    /// The fields particular to the type.
    pub body: Body,
}

/// Pairs each variant of [`Kind`] with the variant of [`Body`] of the same name.
macro_rules! bodies {
    ($($name:ident)*) => {
        impl Body {
            /// The type.
            pub fn kind(&self) -> Kind {
                match self {
                    $(Self::$name(_) => Kind::$name,)*
                }
            }

            fn read(&mut self, kind: Kind, mad: &Mad) {
                match kind {
                    $(Kind::$name => *self = Self::$name(Field::read(mad, BODY, 0)),)*
                }
            }

            fn write(&self, mad: &mut Mad) {
                match self {
                    $(Self::$name(fields) => fields.write(mad, BODY, 0),)*
                }
            }
        }
    };
}
bodies!(Req Mra Rej Rep Rtu Dreq Drep SidrReq SidrRep Lap Apr);

impl Message {
    /// Something to [read](Self::read) over.
    pub fn blank() -> Self {
        Self::new(0, Body::Rtu(Ids::default()))
    }

    /// A message with no options.
    pub const fn new(tid: u64, body: Body) -> Self {
        Self {
            tid,
            modifier: 0,
            body,
        }
    }

    /// Reads and checks a MAD.
    pub fn parse(mad: &Mad) -> Result<Self, ParseError> {
        let mut message = Self::blank();
        message.read(mad).map(|()| message)
    }

    /// The same in place, because moving a message costs more than reading a small one.
    #[inline(never)]
    pub fn read(&mut self, mad: &Mad) -> Result<(), ParseError> {
        let header @ Header {
            tid,
            attribute,
            modifier,
            ..
        } = Header::read(mad, 0, 0);
        if header
            != (Header {
                tid,
                attribute,
                modifier,
                ..CM_HEADER
            })
        {
            return Err(ParseError::Malformed);
        }
        let kind = Kind::of(mad).ok_or(ParseError::Unknown)?;
        let valid = match kind {
            Kind::Mra => Mra::read(mad, BODY, 0).subject.0 <= Subject::OTHER.0,
            Kind::Rej => usize::from(Rej::read(mad, BODY, 0).info_length) <= INFO_SIZE,
            Kind::SidrRep => usize::from(SidrRep::read(mad, BODY, 0).info_length) <= INFO_SIZE,
            _ => true,
        };
        if !valid {
            return Err(ParseError::Malformed);
        }
        (self.tid, self.modifier) = (tid, modifier);
        self.body.read(kind, mad);
        Ok(())
    }

    /// The bytes of the message.
    pub fn emit(&self, payload: Payload<'_>) -> Mad {
        let mut mad = [0; MAD_SIZE];
        self.write(payload, &mut mad);
        mad
    }

    /// Writes the message over zeros. A payload that does not [fit](Payload::fits) is left out.
    pub fn write(&self, payload: Payload<'_>, mad: &mut Mad) {
        let kind = self.body.kind();
        let attribute = Kind::FIRST_ATTRIBUTE + kind as u16;
        Header {
            tid: self.tid,
            attribute,
            modifier: self.modifier,
            ..CM_HEADER
        }
        .write(mad, 0, 0);
        self.body.write(mad);
        let mut put = |place: Range<usize>, bytes: &[u8]| {
            let place = mad
                .get_mut(place)
                .and_then(|place| place.get_mut(..bytes.len()));
            if let Some(place) = place.filter(|place| !place.is_empty()) {
                place.copy_from_slice(bytes);
            }
        };
        put(kind.info(), payload.info);
        put(kind.private_data(), payload.private_data);
    }
}
