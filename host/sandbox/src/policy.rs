//! A policy, before and after it has its settings.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use usher_decision::{
    FreezeRequest, InvalidAnswer, MovePlan, PlacementRequest, Ranking, RebalanceRequest, Verdicts,
};
use wasmtime::component::{Component, Lift, Lower};

use crate::{
    CallError, Digest, Interface, LoadError, abi,
    digest::settings_text,
    guest::Guest,
    limits,
    output::one_line,
    program::{Export, Program},
    slots::Slots,
};

/// A module that is a policy, still without settings. Clones share it.
#[derive(Clone)]
pub struct Compiled(Arc<Checked>);

struct Checked {
    program: Program,
    module_hash: [u8; 32],
    description: Description,
    validate: Export,
    /// In the order of [`Interface::ALL`].
    decisions: [Option<Export>; 3],
}

/// A module with settings that it has accepted, ready to decide. Clones share it.
///
/// Its calls block. One that loops holds its thread until [`limits::fuel`] runs out.
#[derive(Clone)]
pub struct Policy {
    compiled: Compiled,
    settings: Arc<str>,
    digest: Digest,
}

/// What a policy calls itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description {
    /// A short name.
    pub name: String,
    /// The policy's own version.
    pub version: String,
    /// One sentence on what it does.
    pub summary: String,
}

/// What came of asking a policy. All of its text is bounded, and free of control characters.
#[derive(Clone, Debug, PartialEq)]
pub struct Call<Answer> {
    /// An answer that fits the request, or why there is none.
    pub answer: Result<Answer, CallError>,
    /// What the policy logged or printed, even if it then failed.
    pub log: Vec<String>,
    /// The fuel that it used.
    pub fuel: u64,
}

impl Compiled {
    pub(crate) fn new(
        component: &Component,
        module_hash: [u8; 32],
        slots: Arc<Slots>,
    ) -> Result<Self, LoadError> {
        let program = Program::new(component, slots)?;
        let describe = program.export::<(), (abi::Description,)>("about", "describe")?;
        let validate = program.export::<(&str,), (Result<(), String>,)>("about", "validate")?;
        let decisions = [
            decision::<abi::PlacementRequest, abi::Ranking>(&program, Interface::Placement)?,
            decision::<abi::FreezeRequest, Vec<abi::Verdict>>(&program, Interface::Freeze)?,
            decision::<abi::RebalanceRequest, Vec<abi::Move>>(&program, Interface::Rebalance)?,
        ];
        let decides = decisions.iter().any(Option::is_some);
        let (Some(describe), Some(validate), true) = (describe, validate, decides) else {
            return Err(LoadError::NotAPolicy);
        };
        let call: Call<abi::Description> =
            program.run(&describe, Guest::new(0, ""), limits::fuel(0, 0), ());
        let description = call.answer.map_err(LoadError::Failed)?.into();
        Ok(Self(Arc::new(Checked { program, module_hash, description, validate, decisions })))
    }

    /// Has the module check `settings`, where `null` stands for `{}`.
    pub fn configure(&self, settings: &Value) -> Result<Policy, LoadError> {
        let Checked { program, module_hash, validate, .. } = &*self.0;
        if !settings.is_object() && !settings.is_null() {
            return Err(LoadError::BadSettings("they must be an object, in { }".to_owned()));
        }
        let settings = settings_text(settings);
        let fuel = limits::fuel(0, settings.len());
        let call: Call<Result<(), String>> =
            program.run(validate, Guest::new(0, ""), fuel, (settings.as_str(),));
        let verdict = call.answer.map_err(LoadError::Failed)?;
        verdict.map_err(|problem| LoadError::BadSettings(one_line(problem)))?;
        let digest = Digest::of_hashed(module_hash, &settings);
        Ok(Policy { compiled: self.clone(), settings: settings.into(), digest })
    }

    /// What it calls itself.
    pub fn description(&self) -> &Description {
        &self.0.description
    }

    /// The version of `usher:policy` that it was built for.
    pub fn wit_version(&self) -> &str {
        &self.0.validate.version
    }

    /// Whether it makes this kind of decision.
    pub fn exports(&self, interface: Interface) -> bool {
        self.0.decisions[interface as usize].is_some()
    }
}

impl Policy {
    /// Identifies this module with these settings.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// The module alone, which takes other settings without being compiled again.
    pub fn compiled(&self) -> &Compiled {
        &self.compiled
    }

    /// What it calls itself.
    pub fn description(&self) -> &Description {
        self.compiled.description()
    }

    /// Whether it makes this kind of decision.
    pub fn exports(&self, interface: Interface) -> bool {
        self.compiled.exports(interface)
    }

    /// Fails unless it makes this kind of decision.
    pub fn require(&self, interface: Interface) -> Result<(), LoadError> {
        self.exports(interface).ok_or(LoadError::WrongKind(interface))
    }

    /// Asks where a publisher should go.
    pub fn place(&self, request: &PlacementRequest) -> Call<Ranking> {
        let guest = Guest::new(request.now_ms, &request.publisher.id);
        let items = request.candidates.len() + request.holders.len();
        self.ask(Interface::Placement, guest, items, abi::PlacementRequest::from(request))
            .map(|ranking: abi::Ranking| Ranking::from(ranking))
            .checked(|ranking| ranking.check(request))
    }

    /// Asks which indexers to cordon or freeze.
    pub fn freeze(&self, request: &FreezeRequest) -> Call<Verdicts> {
        let (guest, items) = (Guest::new(request.now_ms, ""), request.indexers.len());
        self.ask(Interface::Freeze, guest, items, abi::FreezeRequest::from(request))
            .map(|all: Vec<abi::Verdict>| Verdicts(all.into_iter().map(Into::into).collect()))
            .checked(|verdicts| verdicts.check(request))
    }

    /// Asks which publishers to move.
    pub fn rebalance(&self, request: &RebalanceRequest) -> Call<MovePlan> {
        let guest = Guest::new(request.now_ms, "");
        let items = request.indexers.len() + request.movable.len();
        self.ask(Interface::Rebalance, guest, items, abi::RebalanceRequest::from(request))
            .map(|all: Vec<abi::Move>| MovePlan(all.into_iter().map(Into::into).collect()))
            .checked(|plan| plan.check(request))
    }

    fn ask<Answer: Lift>(
        &self,
        interface: Interface,
        guest: Guest,
        items: usize,
        request: impl Lower,
    ) -> Call<Answer> {
        let Checked { program, decisions, .. } = &*self.compiled.0;
        let Some(export) = &decisions[interface as usize] else {
            return Call { answer: Err(CallError::WrongKind(interface)), log: Vec::new(), fuel: 0 };
        };
        let fuel = limits::fuel(items, self.settings.len());
        program.run(export, guest, fuel, (&*self.settings, request))
    }
}

impl<Answer> Call<Answer> {
    /// The same call, with its answer converted.
    pub fn map<Other>(self, convert: impl FnOnce(Answer) -> Other) -> Call<Other> {
        Call { answer: self.answer.map(convert), log: self.log, fuel: self.fuel }
    }

    fn checked(mut self, check: impl FnOnce(&Answer) -> Result<(), InvalidAnswer>) -> Self {
        if let Ok(Err(invalid)) = self.answer.as_ref().map(check) {
            self.answer = Err(CallError::InvalidAnswer(invalid));
        }
        self
    }
}

fn decision<Request: Lower, Answer: Lift>(
    program: &Program,
    interface: Interface,
) -> Result<Option<Export>, LoadError> {
    program.export::<(&str, Request), (Answer,)>(interface.name(), interface.function())
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Compiled").field(&self.description().name).finish()
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Policy").field(&self.description().name).field(&self.digest).finish()
    }
}
