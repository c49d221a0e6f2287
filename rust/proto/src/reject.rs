// SPDX-License-Identifier: GPL-2.0

//! Why a connection was rejected.

use core::{ffi::CStr, fmt};

/// The reason in a REJ. Any number may come from the wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RejectReason(pub u16);

impl RejectReason {
    /// [`Self::text`], for formatting.
    pub fn words(self) -> &'static str {
        self.text().to_str().unwrap_or_default()
    }
}

impl fmt::Display for RejectReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "reason {}: {}", self.0, self.words())
    }
}

macro_rules! reasons {
    ($($number:literal $name:ident $text:literal,)*) => {
        impl RejectReason {
            $(
                #[doc = concat!("Reason ", $number, ".")]
                pub const $name: Self = Self($number);
            )*

            /// The words that consumers log, and that operators' scripts match.
            pub fn text(self) -> &'static CStr {
                match self.0 {
                    $($number => $text,)*
                    _ => c"unrecognized reason",
                }
            }
        }
    };
}

reasons! {
    1 NO_QP c"no QP",
    2 NO_EEC c"no EEC",
    3 NO_RESOURCES c"no resources",
    4 TIMEOUT c"timeout",
    5 UNSUPPORTED c"unsupported",
    6 INVALID_COMM_ID c"invalid comm ID",
    7 INVALID_COMM_INSTANCE c"invalid comm instance",
    8 INVALID_SERVICE_ID c"invalid service ID",
    9 INVALID_TRANSPORT_TYPE c"invalid transport type",
    10 STALE_CONN c"stale conn",
    11 RDC_NOT_EXIST c"RDC not exist",
    12 INVALID_GID c"invalid GID",
    13 INVALID_LID c"invalid LID",
    14 INVALID_SL c"invalid SL",
    15 INVALID_TRAFFIC_CLASS c"invalid traffic class",
    16 INVALID_HOP_LIMIT c"invalid hop limit",
    17 INVALID_PACKET_RATE c"invalid packet rate",
    18 INVALID_ALT_GID c"invalid alt GID",
    19 INVALID_ALT_LID c"invalid alt LID",
    20 INVALID_ALT_SL c"invalid alt SL",
    21 INVALID_ALT_TRAFFIC_CLASS c"invalid alt traffic class",
    22 INVALID_ALT_HOP_LIMIT c"invalid alt hop limit",
    23 INVALID_ALT_PACKET_RATE c"invalid alt packet rate",
    24 PORT_CM_REDIRECT c"port CM redirect",
    25 PORT_REDIRECT c"port redirect",
    26 INVALID_MTU c"invalid MTU",
    27 INSUFFICIENT_RESP_RESOURCES c"insufficient resp resources",
    28 CONSUMER_DEFINED c"consumer defined",
    29 INVALID_RNR_RETRY c"invalid RNR retry",
    30 DUPLICATE_LOCAL_COMM_ID c"duplicate local comm ID",
    31 INVALID_CLASS_VERSION c"invalid class version",
    32 INVALID_FLOW_LABEL c"invalid flow label",
    33 INVALID_ALT_FLOW_LABEL c"invalid alt flow label",
    35 VENDOR_OPTION_NOT_SUPPORTED c"vendor option is not supported",
}
