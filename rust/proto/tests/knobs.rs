// SPDX-License-Identifier: GPL-2.0

//! What each knob accepts and shows.

use proto::knobs::{Knob, Values};

fn parse(knob: Knob, text: &str) -> Option<u32> {
    knob.values().parse(text.as_bytes())
}

#[test]
fn ranges_include_both_ends_and_no_more() {
    for (knob, least, most) in [
        (Knob::RoceTos, 0, 255),
        (Knob::ResponseTimeout, 8, 31),
        (Knob::Retries, 0, 15),
        (Knob::PacketLifetime, 0, 31),
        (Knob::EarlyRetry, 0, 1),
        (Knob::PendingLimit, 1, 1_048_576i64),
    ] {
        for value in [least, most] {
            assert_eq!(parse(knob, &value.to_string()), Some(value as u32));
        }
        for value in [least - 1, most + 1, most + (1 << 32)] {
            assert_eq!(parse(knob, &value.to_string()), None, "{knob:?} {value}");
        }
    }
}

#[test]
fn numbers_are_read_as_people_type_them() {
    for text in [
        "106",
        "106\n",
        " 106 \r\n",
        "\t106",
        "+106",
        "0x6a",
        "0X6A",
        "0152",
        "106\n\0",
    ] {
        assert_eq!(parse(Knob::RoceTos, text), Some(106), "{text:?}");
    }
}

#[test]
fn other_text_is_no_number() {
    for text in [
        "", "\n", "0x", "08", "1 0", "1,0", "1.0", "10s", "-0", "++1", "0x+1", "1\n2", "１",
    ] {
        assert_eq!(parse(Knob::RoceTos, text), None, "{text:?}");
    }
}

#[test]
fn words_ignore_case_and_blanks() {
    for (knob, text, value) in [
        (Knob::RoceMode, "IB/RoCE v1\n", Some(1)),
        (Knob::RoceMode, "RoCE v1", Some(1)),
        (Knob::RoceMode, " roce  V2\r\n", Some(2)),
        (Knob::RoceMode, "RoCEv2", Some(2)),
        (Knob::RoceMode, "RoCE v", None),
        (Knob::RoceMode, "RoCE v22", None),
        (Knob::RoceMode, "2", None),
        (Knob::EarlyRetry, "Off\n", Some(0)),
        (Knob::EarlyRetry, "Y", Some(1)),
        (Knob::EarlyRetry, "+1", Some(1)),
        (Knob::EarlyRetry, "0x0", Some(0)),
        (Knob::EarlyRetry, "yellow", None),
        (Knob::EarlyRetry, "", None),
    ] {
        assert_eq!(parse(knob, text), value, "{text:?}");
    }
}

#[test]
fn what_is_shown_can_be_written_back() {
    for knob in Knob::ALL {
        let ends = match knob.values() {
            Values::RoceVersion => [1, 2],
            Values::Switch => [0, 1],
            Values::Range(least, most) => [least, most],
        };
        for value in ends {
            let mut shown = String::new();
            knob.values().show(value, &mut shown).unwrap();
            assert!(shown.ends_with('\n'));
            assert_eq!(parse(knob, &shown), Some(value));
        }
    }
}
