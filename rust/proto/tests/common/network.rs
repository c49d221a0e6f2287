// SPDX-License-Identifier: GPL-2.0

//! Two hosts in virtual time, with one connection between them over a wire that misbehaves.

use super::{at, ms, req, Random, LIFETIMES, SERVER, TID};
use proto::{
    connection::{Connection, State, Transport},
    effects::{Answer, Demand, Effects, Event, Input, Outgoing, Refusal},
    message::{Body, Kind, Mad, Message, Payload, Rep},
    peer::ResponseTimes,
    stateless,
    time::{Instant, Span},
    Guid, Qpn, RejectReason,
};

pub const CLIENT_SIDE: usize = 0;
pub const SERVER_SIDE: usize = 1;

/// What an application was told.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Told {
    Message(Kind),
    Other(Event),
}

/// What the two applications do.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// How long the server thinks about a request.
    pub think: Span,
    pub accept: bool,
    /// What each side does, and how long after it is connected.
    pub close: [Option<(Input, Span)>; 2],
    /// When the client loses patience, if it is not connected by then.
    pub give_up: Option<Span>,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            think: ms(0),
            accept: true,
            close: [Some((Input::Disconnect, ms(2000))), None],
            give_up: None,
        }
    }
}

#[derive(Default)]
pub struct Host {
    pub connection: Option<Connection>,
    pub told: Vec<(Instant, Told)>,
    pub sent: Vec<(Instant, Kind)>,
    kept: Option<Mad>,
    record: Option<Answer>,
    destroyed: bool,
    times: ResponseTimes,
}

impl Host {
    pub fn when_told(&self, what: Told) -> Vec<Span> {
        self.told
            .iter()
            .filter(|(_, told)| *told == what)
            .map(|(time, _)| *time - at(0))
            .collect()
    }

    pub fn when_sent(&self, kind: Kind) -> Vec<Span> {
        self.sent
            .iter()
            .filter(|(_, sent)| *sent == kind)
            .map(|(time, _)| *time - at(0))
            .collect()
    }

    pub fn state(&self) -> State {
        self.connection
            .map_or(State::Idle, |connection| *connection.state())
    }
}

enum Due {
    Packet(Box<Mad>),
    Call(Input),
    LosePatience,
}

/// Gives the delay of each copy of a message that gets through.
pub type Wire<'a> = Box<dyn FnMut(Kind) -> Vec<Span> + 'a>;

/// Loses the first `count` messages of one type.
pub fn losing<'a>(lost: Kind, mut count: u32) -> Wire<'a> {
    Box::new(move |kind| {
        if kind == lost && count > 0 {
            count -= 1;
            return vec![];
        }
        vec![ms(1)]
    })
}

/// Loses, repeats, delays and so reorders.
pub fn lossy<'a>(mut random: Random, loss_percent: u32) -> Wire<'a> {
    Box::new(move |_| {
        let copies = if random.percent(loss_percent) {
            0
        } else {
            1 + u32::from(random.percent(20))
        };
        let mut delay = || {
            if random.percent(10) {
                random.below(3000)
            } else {
                random.below(20)
            }
        };
        (0..copies).map(|_| ms(delay())).collect()
    })
}

pub struct Network<'a> {
    pub hosts: [Host; 2],
    plan: Plan,
    wire: Wire<'a>,
    now: Instant,
    agenda: Vec<(Instant, usize, Due)>,
}

impl<'a> Network<'a> {
    /// Runs until nothing more can happen.
    pub fn run(plan: Plan, wire: Wire<'a>) -> [Host; 2] {
        let mut network = Self {
            hosts: Default::default(),
            plan,
            wire,
            now: at(0),
            agenda: vec![],
        };
        let mut req = req();
        let client = &mut network.hosts[CLIENT_SIDE];
        client.connection = Some(Connection::connect(&mut req, Transport::Rc, LIFETIMES, TID));
        client.kept = Some(Message::new(TID, Body::Req(req)).emit(Payload::default()));
        network.settle(CLIENT_SIDE, Effects::default(), None);
        network.agenda.extend(
            plan.give_up
                .map(|after| (at(0) + after, CLIENT_SIDE, Due::LosePatience)),
        );
        while network.step() {
            assert!(network.now < at(3_600_000), "still going after an hour");
        }
        network.hosts
    }

    fn step(&mut self) -> bool {
        let timers =
            (0..2).filter_map(|side| Some((self.hosts[side].state().deadline()?, side, None)));
        let agenda = self
            .agenda
            .iter()
            .enumerate()
            .map(|(index, (time, side, _))| (*time, *side, Some(index)));
        let Some((time, side, index)) = timers.chain(agenda).min() else {
            return false;
        };
        self.now = time;
        let host = &self.hosts[side];
        match index.map(|index| self.agenda.remove(index).2) {
            None => self.call(
                side,
                Input::Timer(host.state().retry().map(|it| host.times.pace(it.message()))),
            ),
            Some(Due::Packet(mad)) => self.receive(side, &Message::parse(&mad).unwrap()),
            Some(Due::Call(input)) if !host.destroyed => self.call(side, input),
            Some(Due::LosePatience) if matches!(host.state(), State::ReqSent(_)) => {
                self.call(side, Input::Destroy)
            }
            Some(_) => {}
        }
        true
    }

    fn call(&mut self, side: usize, input: Input) {
        let host = &mut self.hosts[side];
        let Some(connection) = &mut host.connection else {
            return;
        };
        host.destroyed |= input == Input::Destroy;
        let result = if input == Input::Accept {
            let mut rep = Rep {
                qpn: Qpn::new(0x22),
                guid: Guid(0x5e),
                ..Rep::default()
            };
            connection.accept(&mut rep, self.now).inspect(|_| {
                host.kept = Some(connection.answer(Body::Rep(rep)).emit(Payload::default()));
            })
        } else {
            connection.step(input, self.now)
        };
        if let Ok(effects) = result {
            self.settle(side, effects, None);
            if input == Input::Ready {
                self.connected(side);
            }
        }
    }

    fn receive(&mut self, side: usize, message: &Message) {
        let (host, kind) = (&mut self.hosts[side], message.body.kind());
        let is_live = host.state().is_live();
        let result = match (&mut host.connection, message.body) {
            (None, Body::Req(req)) if host.record.is_none() => {
                host.connection = Some(Connection::requested(
                    &req,
                    Transport::Rc,
                    LIFETIMES,
                    message.tid,
                    SERVER,
                ));
                Ok(Effects {
                    event: Some(Event::Received),
                    ..Effects::default()
                })
            }
            (Some(connection), _) if is_live || kind != Kind::Req => {
                connection.receive(message, self.now)
            }
            _ => Err(Refusal::Stranger),
        };
        match (result, host.record) {
            (Ok(effects), _) => self.settle(side, effects, Some(kind)),
            (Err(Refusal::Stranger), Some(answer))
                if matches!((kind, answer), (Kind::Req, _) | (Kind::Rep, Answer::Rej(_))) =>
            {
                self.send(side, stateless::reply(message, answer, None))
            }
            (Err(Refusal::Stranger), _) => self.send(side, stateless::to_stranger(message)),
            (Err(_), _) => {}
        }
    }

    fn settle(&mut self, side: usize, mut effects: Effects, received: Option<Kind>) {
        let host = &mut self.hosts[side];
        let connection = host.connection.as_mut().unwrap();
        if Demand::of(connection.state().retry()) == Demand::Waiting {
            effects.send = connection.step(Input::Granted, self.now).unwrap().send;
        }
        let format = |(message, _): (Outgoing, _)| {
            connection
                .plain(message, Guid(0xc1), TID + 1)
                .map(|it| it.emit(Payload::default()))
                .or(host.kept)
        };
        let mad = effects.send.and_then(format);
        effects
            .sample
            .into_iter()
            .for_each(|sample| host.times.learn(sample));
        host.record = effects.ended.or(host.record);
        if host.destroyed && connection.state().retry().is_none() {
            host.connection = None;
        }
        let event = effects.event.filter(|_| !host.destroyed);
        self.send(side, mad);
        if let Some(event) = event {
            self.tell(side, received.map_or(Told::Other(event), Told::Message));
        }
    }

    fn send(&mut self, side: usize, mad: Option<Mad>) {
        let Some((mad, kind)) = mad.zip(mad.as_ref().and_then(Kind::of)) else {
            return;
        };
        self.hosts[side].sent.push((self.now, kind));
        for delay in (self.wire)(kind) {
            self.agenda
                .push((self.now + delay, 1 - side, Due::Packet(Box::new(mad))));
        }
    }

    fn tell(&mut self, side: usize, told: Told) {
        self.hosts[side].told.push((self.now, told));
        let mut later = |delay, input| self.agenda.push((self.now + delay, side, Due::Call(input)));
        match told {
            Told::Message(Kind::Req) => {
                later(ms(0), Input::PrepareMra);
                later(
                    self.plan.think,
                    if self.plan.accept {
                        Input::Accept
                    } else {
                        Input::Reject(RejectReason::CONSUMER_DEFINED)
                    },
                );
            }
            Told::Message(Kind::Rep) => later(ms(0), Input::Ready),
            Told::Message(Kind::Rtu) => self.connected(side),
            Told::Message(Kind::Dreq) => later(ms(0), Input::ConfirmDisconnect),
            _ => {}
        }
    }

    fn connected(&mut self, side: usize) {
        let close =
            self.plan.close[side].map(|(input, after)| (self.now + after, side, Due::Call(input)));
        self.agenda.extend(close);
    }
}
