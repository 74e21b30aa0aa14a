//! What happened in a world, for a person to read when a test fails.

use usher_engine::{Command, Reply, Request, Time};

use crate::{
    indexer::{Indexer, Outcome},
    names::{Ad, Pub, Site, ad_of},
};

const LINES_SHOWN: usize = 60;

/// `None` while nobody will read it, which saves the formatting.
#[derive(Default, PartialEq)]
pub struct Trace(Option<Vec<(Option<Pub>, String)>>);

impl Trace {
    pub fn recording() -> Self {
        Self(Some(Vec::new()))
    }

    pub fn note(&mut self, now: Time, about: Option<Pub>, line: impl FnOnce() -> String) {
        if let Some(lines) = &mut self.0 {
            lines.push((about, format!("{:9.3}  {}", now.0 as f64 / 1e3, line())));
        }
    }

    /// The last lines, less those about publishers other than `suspect`. A run of equal lines,
    /// or of pairs, shows once.
    pub fn tail(&self, suspect: Option<Pub>) -> String {
        let relevant = |about: Option<Pub>| about.zip(suspect).is_none_or(|(one, it)| one == it);
        let lines = self.0.iter().flatten().filter(|(about, _)| relevant(*about));
        let mut shown: Vec<&str> = Vec::new();
        for (_, line) in lines {
            if shown.iter().rev().take(2).all(|earlier| earlier[9..] != line[9..]) {
                shown.push(line);
            }
        }
        shown[shown.len().saturating_sub(LINES_SHOWN)..].join("\n")
    }
}

pub fn is_poll(request: &Request) -> bool {
    use Request::*;
    matches!(request, Status | Assigned | Preferred | Stats | Gaps | Providers)
}

pub fn subject(request: &Request) -> Option<Pub> {
    use Request::*;
    match request {
        Announce(announce) => Some(Pub::of(&announce.publisher)),
        AdStatus(cid) => Some(ad_of(cid).0),
        Assign(id)
        | Handoff(id, _)
        | Unassign(id)
        | FreezePublisher(id)
        | Resync(id, _)
        | RemoveProvider(id) => Some(Pub::of(id)),
        Status | Assigned | Preferred | Stats | Gaps | Providers | Freeze | Unfreeze(_) => None,
    }
}

pub fn request(request: &Request) -> String {
    let whom = subject(request).map(|publisher| format!(" {publisher}")).unwrap_or_default();
    match request {
        Request::Announce(announce) => format!("Announce{whom} ad {}", ad_of(&announce.head).1),
        Request::Handoff(_, ask) => {
            let (from, at) = (Site::of_id(&ask.frozen_id.unwrap()), Site::of(&ask.frozen_url));
            let point = if at == from { String::new() } else { format!(" at {at}'s point") };
            format!("Handoff{whom} from {from}{point}")
        }
        Request::Unfreeze(resume) => {
            let resumed = resume.iter().map(|id| format!(" {}", Pub::of(id)));
            format!("Unfreeze{}", resumed.collect::<String>())
        }
        _ => format!("{}{whom}", format!("{request:?}").split('(').next().unwrap()),
    }
}

pub fn holding(indexer: &Indexer, publisher: Pub) -> String {
    let role = match indexer.assignment(publisher) {
        None => "not a holder",
        Some(_) if indexer.is_active(publisher) => "active",
        Some(_) => "frozen",
    };
    let earlier = indexer.assignment(publisher).and_then(|assignment| assignment.continued);
    let after = earlier.map(|id| format!(" after {}", Site::of_id(&id))).unwrap_or_default();
    format!("{:?}, {role}{after}, with ads {:?}", indexer.kind, ads(indexer, publisher))
}

pub fn ads(indexer: &Indexer, publisher: Pub) -> Vec<Ad> {
    (1..u128::BITS).filter(|ad| indexer.indexed(publisher) >> ad & 1 == 1).collect()
}

pub fn outcome(outcome: &Outcome) -> String {
    match outcome {
        Ok(Reply::Indexed(indexed)) => indexed.to_string(),
        Ok(_) => "ok".into(),
        Err(error) => error.to_string(),
    }
}

pub fn command(command: &Command) -> (Option<Pub>, String) {
    match command {
        Command::Move { publisher, from, to } => {
            let publisher = Pub::of(publisher);
            (Some(publisher), format!("Move {publisher} from {from:?} to {to:?}"))
        }
        _ => (None, format!("{command:?}")),
    }
}
