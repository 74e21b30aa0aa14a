//! A linked component, and the running of one of its functions in a fresh instance.

use std::sync::Arc;

use wasmtime::{
    Store, Trap, WasmBacktrace,
    component::{
        Component, ComponentExportIndex, ComponentNamedList, InstancePre, Lift, Lower,
        types::ComponentItem,
    },
};

use crate::{
    Call, CallError, LoadError,
    guest::Guest,
    imports::{link, mismatch},
    interface::Name,
    limits,
    output::{Output, one_line},
    slots::Slots,
};

/// The streams and other WASI resources that an instance may hold at once.
const HANDLES: usize = 10_000;

pub(crate) struct Program {
    linked: InstancePre<Guest>,
    slots: Arc<Slots>,
}

/// An exported function whose type has been checked.
pub(crate) struct Export {
    index: ComponentExportIndex,
    /// The version of the package that it was built for.
    pub(crate) version: String,
}

impl Program {
    pub(crate) fn new(component: &Component, slots: Arc<Slots>) -> Result<Self, LoadError> {
        for (export, _) in component.component_type().exports(component.engine()) {
            Name::parse(export).check_version()?;
        }
        Ok(Self { linked: link(component)?, slots })
    }

    /// Finds a function of one of the package's interfaces, if that interface is exported.
    pub(crate) fn export<Params, Results>(
        &self,
        interface: &str,
        function: &str,
    ) -> Result<Option<Export>, LoadError>
    where
        Params: ComponentNamedList + Lower,
        Results: ComponentNamedList + Lift,
    {
        let component = self.linked.component();
        let ty = component.component_type();
        let mut exports = ty.exports(component.engine()).map(|(name, _)| (name, Name::parse(name)));
        let Some((export, name)) =
            exports.find(|(_, it)| it.is_ours() && it.interface == interface)
        else {
            return Ok(None);
        };
        let instance = component.get_export_index(None, export);
        let Some((ComponentItem::ComponentFunc(ty), index)) =
            component.get_export(instance.as_ref(), function)
        else {
            return Err(LoadError::Mismatch(format!("`{interface}` has no function `{function}`")));
        };
        ty.typecheck::<Params, Results>(&self.linked.instance_type())
            .map_err(|error| mismatch(error.context(format!("in `{function}`"))))?;
        Ok(Some(Export { index, version: name.version.to_owned() }))
    }

    pub(crate) fn run<Params, Answer>(
        &self,
        export: &Export,
        guest: Guest,
        fuel: u64,
        params: Params,
    ) -> Call<Answer>
    where
        Params: ComponentNamedList + Lower,
        (Answer,): ComponentNamedList + Lift,
    {
        let _slot = self.slots.take();
        let mut store = Store::new(self.linked.engine(), guest);
        store.limiter(|guest| guest);
        store.set_hostcall_fuel(limits::ANSWER_BYTES);
        store.set_max_component_handles(HANDLES);
        let instance = store.set_fuel(fuel).and_then(|()| self.linked.instantiate(&mut store));
        let outside_guest =
            if instance.is_ok() { CallError::Unreadable } else { CallError::NotStarted };
        let result = instance.and_then(|instance| {
            let function =
                instance.get_typed_func::<Params, (Answer,)>(&mut store, export.index)?;
            function.call(&mut store, params)
        });
        let used = fuel - store.get_fuel().unwrap_or(0);
        let output = store.into_data().output;
        let answer = result.map(|(answer,)| answer).map_err(|error| {
            guest_failure(&error, &output, fuel).unwrap_or_else(|| outside_guest(cause(&error)))
        });
        Call { answer, log: output.into_lines(), fuel: used }
    }
}

/// What went wrong, if it did while the guest's code was running.
fn guest_failure(error: &wasmtime::Error, output: &Output, fuel: u64) -> Option<CallError> {
    if let Some(error) = error.downcast_ref::<CallError>() {
        return Some(error.clone());
    }
    match error.downcast_ref::<Trap>() {
        Some(Trap::OutOfFuel) => Some(CallError::OutOfFuel { limit: fuel }),
        Some(Trap::UnreachableCodeReached) => {
            Some(CallError::Crashed(output.last_words().unwrap_or_else(|| cause(error))))
        }
        _ => error.downcast_ref::<WasmBacktrace>().map(|_| CallError::Crashed(cause(error))),
    }
}

fn cause(error: &wasmtime::Error) -> String {
    one_line(error.root_cause().to_string())
}
