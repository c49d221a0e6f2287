// SPDX-License-Identifier: GPL-2.0

//! Every state against every input.
//!
//! A row lists the inputs that do anything in one state, as `input: state sent event duplicate`
//! with whichever of those apply. Every other input must get the row's refusal and change nothing.

mod common;

use common::{at, ms, TID};
use proto::{
    connection::{Alternate, Ending, State, Terms},
    effects::{Effects, Event, Input, Outgoing, Refusal},
    message::{Kind, SidrReq, Subject},
    retry::{Awaited, Budget, Retry},
    sidr::{self, Sidr},
    time::Timeout,
    RejectReason,
};

const BUDGET: Budget = Budget {
    interval: proto::time::Span::from_millis(4096),
    retries: 15,
};

fn inputs() -> Vec<(String, Input)> {
    use Input::*;
    let more = Timeout::new(24);
    let named = [
        ("accept", Accept),
        ("ready", Ready),
        ("reject", Reject(RejectReason::NO_RESOURCES)),
        ("disconnect", Disconnect),
        ("confirm", ConfirmDisconnect),
        ("prepare", PrepareMra),
        ("stalled", Stalled),
        ("data", DataArrived),
        ("migrated", Migrated),
        ("destroy", Destroy),
        ("granted", Granted),
        ("timer", Timer(None)),
        ("MraReq", Mra(Subject::REQ, more)),
        ("MraRep", Mra(Subject::REP, more)),
        ("MraOther", Mra(Subject::OTHER, more)),
        ("Rej", Rej(RejectReason::CONSUMER_DEFINED)),
        ("RejStale", Rej(RejectReason::STALE_CONN)),
        ("RejId", Rej(RejectReason::INVALID_COMM_ID)),
    ];
    let kinds = Kind::ALL
        .into_iter()
        .filter(|kind| !matches!(kind, Kind::Mra | Kind::Rej));
    let messages = kinds.map(|kind| (format!("{kind:?}"), Received(kind)));
    named
        .into_iter()
        .map(|(name, input)| (name.to_string(), input))
        .chain(messages)
        .collect()
}

fn states() -> Vec<(&'static str, State)> {
    use State::*;
    let sent = |message| Retry::sent(message, BUDGET, at(0));
    let acknowledged = |message| {
        let mut retry = sent(message);
        retry.acknowledge(BUDGET, ms(66_000), at(1));
        retry
    };
    let timewait = |after| Timewait {
        until: at(512),
        after,
    };
    vec![
        ("Idle", Idle),
        ("ReqQueued", ReqSent(Retry::unsent(Awaited::Req))),
        ("ReqSent", ReqSent(sent(Awaited::Req))),
        ("MraReqRcvd", ReqSent(acknowledged(Awaited::Req))),
        ("ReqRcvd", ReqRcvd { mra: false }),
        ("MraReqSent", ReqRcvd { mra: true }),
        ("RepSent", RepSent(sent(Awaited::Rep))),
        ("MraRepRcvd", RepSent(acknowledged(Awaited::Rep))),
        ("RepRcvd", RepRcvd { mra: false }),
        ("MraRepSent", RepRcvd { mra: true }),
        ("Established", Established(Alternate::Untouched)),
        ("Migrated", Established(Alternate::Migrated)),
        ("LapRcvd", Established(Alternate::LapRcvd { mra: false })),
        ("MraLapSent", Established(Alternate::LapRcvd { mra: true })),
        ("DreqQueued", DreqSent(Retry::unsent(Awaited::Dreq))),
        ("DreqSent", DreqSent(sent(Awaited::Dreq))),
        (
            "DreqRcvd",
            DreqRcvd {
                answer_by: Some(at(1000)),
            },
        ),
        ("DreqAnswered", DreqRcvd { answer_by: None }),
        ("Timewait", timewait(Ending::Disconnect)),
        ("Crossed", timewait(Ending::CrossedDreqs)),
        ("Rejected", timewait(Ending::Reject)),
        ("Left", timewait(Ending::Left)),
    ]
}

/// What tells the states above apart, with the times left out.
fn shape(state: &State) -> String {
    match state {
        State::DreqRcvd { answer_by } => format!("DreqRcvd {}", answer_by.is_some()),
        State::Timewait { after, .. } => format!("{after:?}"),
        _ => state.retry().map_or(format!("{state:?}"), |it| {
            format!("{:?}", (it.message(), it.sends() > 0, it.is_acknowledged()))
        }),
    }
}

fn describe(state: Option<&str>, effects: Effects) -> String {
    let sent = effects.send.map(|(message, _)| match message {
        Outgoing::Rej {
            reason, subject, ..
        } => format!(">Rej{}/{}", reason.0, subject.0),
        _ => format!(">{:?}", message.kind()),
    });
    let event = effects.event.map(|event| {
        if event == Event::Received {
            "!".into()
        } else {
            format!("!{event:?}")
        }
    });
    let parts = [
        state.map(String::from),
        sent,
        event,
        effects.duplicate.then(|| "dup".into()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// `row` is `names: outcome` entries between semicolons. Unlisted calls are in the wrong state, and
/// unlisted messages get `refusal`.
fn check(
    state: &str,
    refusal: Refusal,
    row: &str,
    step: impl Fn(Input) -> Result<String, Refusal>,
) {
    let entries = row.split(';').map(|entry| entry.split_once(':').unwrap());
    let mut expected: Vec<_> = entries
        .flat_map(|(names, it)| names.split_whitespace().map(move |name| (name, it.trim())))
        .collect();
    for (name, input) in inputs() {
        let listed = expected
            .iter()
            .position(|(listed, _)| *listed == name)
            .map(|index| expected.remove(index).1);
        let wanted = match listed {
            Some("connected") => Err(Refusal::Connected),
            Some(outcome) => Ok(outcome.to_string()),
            None if name.starts_with(char::is_uppercase) => Err(refusal),
            None => Err(Refusal::WrongState),
        };
        assert_eq!(step(input), wanted, "{state} on {name}");
    }
    assert_eq!(
        expected,
        [],
        "{state} lists inputs twice, or ones that do not exist"
    );
}

#[rustfmt::skip]
fn row(state: &str) -> (Refusal, String) {
    const REQ_SENT: &str = "Rep: RepRcvd !; Rej RejId: Idle !; RejStale: Rejected !; reject: Idle >Rej3/2; destroy: Idle >Rej4/2; timer: >Req; Req Rtu: dup";
    const REQ_RCVD: &str = "accept: RepSent >Rep; reject: Idle >Rej3/0; destroy: Idle >Rej28/0; Rej RejId: Idle !; RejStale: Rejected !; stalled: >Mra dup; timer:; Rep Rtu: dup";
    const REP_SENT: &str = "Rtu: Established !; data: Established !Established; Dreq: DreqRcvd !; Rej RejId: Idle !; RejStale: Rejected !;
        reject: Rejected >Rej3/2; destroy: Rejected >Rej28/2; timer: >Rep; Req Rep: dup";
    const REP_RCVD: &str = "ready: Established >Rtu; reject: Idle >Rej3/1; destroy: Idle >Rej28/1; Dreq: DreqRcvd !; Rej RejId RejStale: Rejected !; timer:; Req Rtu: dup";
    const ESTABLISHED: &str = "disconnect destroy: DreqQueued; Dreq: DreqRcvd !; Rep: >Rtu dup; data: connected; timer:; Req Rtu: dup";
    const DREQ_SENT: &str = "Drep: Timewait !; Dreq: Crossed >Drep !; Rej RejStale: Rejected !; RejId destroy:; Req Rep Rtu: dup";
    const DREQ_RCVD: &str = "confirm: Timewait >Drep; Drep: Timewait !; Req Rep Rtu: dup";
    const TIMEWAIT: &str = "timer: Idle !TimewaitExit; destroy: Idle";

    let (wrong, stranger) = (Refusal::WrongState, Refusal::Stranger);
    match state {
        "Idle" => (stranger, "timer destroy:".into()),
        "ReqQueued" => (stranger, "granted: ReqSent >Req; reject destroy: Idle; timer:".into()),
        "ReqSent" => (wrong, format!("{REQ_SENT}; MraReq: MraReqRcvd !")),
        "MraReqRcvd" => (wrong, format!("{REQ_SENT}; MraReq: dup")),
        "ReqRcvd" => (wrong, format!("{REQ_RCVD}; prepare: MraReqSent; Req: dup")),
        "MraReqSent" => (wrong, format!("{REQ_RCVD}; Req: >Mra dup")),
        "RepSent" => (wrong, format!("{REP_SENT}; MraRep: MraRepRcvd !")),
        "MraRepRcvd" => (wrong, format!("{REP_SENT}; MraRep: dup")),
        "RepRcvd" => (wrong, format!("{REP_RCVD}; prepare: MraRepSent; Rep: dup")),
        "MraRepSent" => (wrong, format!("{REP_RCVD}; Rep: >Mra dup")),
        "Established" => (wrong, format!("{ESTABLISHED}; Rej RejId RejStale: Rejected !; migrated: Migrated; Lap: LapRcvd !")),
        "Migrated" => (wrong, format!("{ESTABLISHED}; migrated:; Lap: LapRcvd !")),
        "LapRcvd" => (wrong, format!("{ESTABLISHED}; prepare: MraLapSent; Lap: dup")),
        "MraLapSent" => (wrong, format!("{ESTABLISHED}; Lap: >Mra dup")),
        "DreqQueued" => (wrong, format!("{DREQ_SENT}; granted: DreqSent >Dreq; timer:")),
        "DreqSent" => (wrong, format!("{DREQ_SENT}; timer: >Dreq")),
        "DreqRcvd" => (wrong, format!("{DREQ_RCVD}; Dreq: dup; timer: DreqAnswered >Drep; destroy: Idle >Drep")),
        "DreqAnswered" => (wrong, format!("{DREQ_RCVD}; Dreq: >Drep dup; timer:; destroy: Idle")),
        "Timewait" | "Left" => (wrong, format!("{TIMEWAIT}; Dreq: >Drep dup; Req Rep Rtu: dup")),
        "Crossed" => (wrong, format!("{TIMEWAIT}; Dreq: >Drep dup; Req Rep Rtu: dup; confirm: Timewait; Drep: Timewait !")),
        "Rejected" => (stranger, TIMEWAIT.into()),
        _ => panic!("{state} has no row"),
    }
}

#[test]
fn a_connection() {
    let terms = Terms {
        budget: BUDGET,
        timewait: ms(512),
        is_shared: false,
    };
    let name_of = |state: &State| {
        states()
            .into_iter()
            .find(|(_, it)| shape(it) == shape(state))
            .unwrap()
            .0
    };
    for (name, state) in states() {
        let (refusal, row) = row(name);
        check(name, refusal, &row, |input| {
            let (next, effects) = state.step(input, terms, at(5000))?;
            Ok(describe(
                Some(name_of(&next)).filter(|next| *next != name),
                effects,
            ))
        });
    }
}

#[test]
fn an_xrc_target_is_not_disconnected_by_destroy() {
    let terms = Terms {
        budget: BUDGET,
        timewait: ms(512),
        is_shared: true,
    };
    let step = State::Established(Alternate::Untouched).step(Input::Destroy, terms, at(0));
    let (left, effects) = step.unwrap();
    assert_eq!((effects, left.is_live()), (Effects::default(), false));
    let (_, effects) = left.step(Input::Received(Kind::Rtu), terms, at(1)).unwrap();
    assert_eq!((effects.send, effects.duplicate), (None, true));
}

#[test]
fn a_sidr_exchange() {
    let after = |mut sidr: Sidr, input| sidr.step(input, at(0)).map(|_| sidr).unwrap();
    let (queued, asked) = (
        Sidr::ask(SidrReq::default(), TID, BUDGET),
        Sidr::asked(SidrReq::default(), TID),
    );
    let name_of = |sidr: &Sidr| match sidr.state() {
        sidr::State::Idle => "Idle",
        sidr::State::ReqSent(retry, _) if retry.sends() == 0 => "Queued",
        sidr::State::ReqSent(..) => "Sent",
        sidr::State::ReqRcvd => "Asked",
    };
    for (sidr, row) in [
        (
            queued,
            "granted: Sent >SidrReq; SidrRep: Idle !; destroy: Idle; timer:",
        ),
        (
            after(queued, Input::Granted),
            "SidrRep: Idle !; destroy: Idle; timer: >SidrReq",
        ),
        (asked, "accept destroy: Idle >SidrRep; SidrReq: dup; timer:"),
        (after(asked, Input::Accept), "destroy timer:"),
    ] {
        check(name_of(&sidr), Refusal::Stranger, row, |input| {
            let mut next = sidr;
            let effects = next.step(input, at(5000))?;
            Ok(describe(
                Some(name_of(&next)).filter(|name| *name != name_of(&sidr)),
                effects,
            ))
        });
    }
}
