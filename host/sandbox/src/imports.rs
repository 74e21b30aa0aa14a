//! Gives a component what it imports, or says why not.

use wasmtime::{
    StoreContextMut,
    component::{
        Component, ComponentNamedList, InstancePre, Lift, Linker, LinkerInstance, Lower,
        ResourceType, types::ComponentItem,
    },
};

use crate::{
    CallError, LoadError,
    guest::{Guest, charge},
    interface::Name,
    output::one_line,
    wasi,
};

pub(crate) fn link(component: &Component) -> Result<InstancePre<Guest>, LoadError> {
    let engine = component.engine();
    let mut linker = Linker::new(engine);
    for (import, item) in component.component_type().imports(engine) {
        let name = Name::parse(import);
        name.check_version()?;
        let is_wasi = name.package.starts_with("wasi:") && name.version.starts_with("0.2.");
        let interface = match item.ty {
            ComponentItem::ComponentInstance(interface) if is_wasi || name.is_ours() => interface,
            ComponentItem::Type(_) => continue,
            _ => return Err(LoadError::UnknownImport(import.to_owned())),
        };
        let mut instance = linker.instance(import).map_err(mismatch)?;
        for (member, item) in interface.exports(engine) {
            let function = Function { instance: &mut instance, name: member };
            match item.ty {
                ComponentItem::ComponentFunc(_) if is_wasi => wasi::define(&name, function),
                ComponentItem::ComponentFunc(_) => define_ours(&name, function)
                    .ok_or_else(|| LoadError::NeedsNewerHost(format!("{import}#{member}")))?,
                // No resource holds anything, so they can all be one type.
                ComponentItem::Resource(_) => {
                    instance.resource(member, ResourceType::host::<()>(), |_, _| Ok(()))
                }
                _ => Ok(()),
            }
            .map_err(mismatch)?;
        }
    }
    linker.instantiate_pre(component).map_err(mismatch)
}

pub(crate) fn mismatch(error: wasmtime::Error) -> LoadError {
    LoadError::Mismatch(one_line(format!("{error:#}")))
}

/// An imported function that is yet to be defined.
pub(crate) struct Function<'a, 'linker> {
    instance: &'a mut LinkerInstance<'linker, Guest>,
    pub(crate) name: &'a str,
}

impl Function<'_, '_> {
    /// Makes it run `body`, for a fee in fuel.
    pub(crate) fn runs<Params, Results>(
        self,
        body: impl Fn(&mut StoreContextMut<'_, Guest>, Params) -> wasmtime::Result<Results>
        + Send
        + Sync
        + 'static,
    ) -> wasmtime::Result<()>
    where
        Params: ComponentNamedList + Lift + 'static,
        Results: ComponentNamedList + Lower + 'static,
    {
        self.instance.func_wrap(self.name, move |mut store, params| {
            charge(&mut store, 0)?;
            body(&mut store, params)
        })
    }

    /// Makes it fail the call. Runtimes import far more than a policy uses, so it still links.
    pub(crate) fn forbid(self, interface: &Name<'_>) -> wasmtime::Result<()> {
        let name = format!("{}/{}#{}", interface.package, interface.interface, self.name);
        let error = CallError::Forbidden(one_line(name));
        self.instance.func_new(self.name, move |_, _, _, _| Err(error.clone().into()))
    }
}

fn define_ours(interface: &Name<'_>, function: Function<'_, '_>) -> Option<wasmtime::Result<()>> {
    Some(match (interface.interface, function.name) {
        ("host", "log") => function.runs(|store, (mut line,): (String,)| {
            charge(store, line.len())?;
            line.push('\n');
            store.data_mut().output.write(line.as_bytes());
            Ok(())
        }),
        ("host", "fail") => function.runs(|_, (message,): (String,)| -> wasmtime::Result<()> {
            Err(CallError::Crashed(one_line(message)).into())
        }),
        _ => return None,
    })
}
