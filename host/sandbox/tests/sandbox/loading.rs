use std::assert_matches;
use std::fs;

use serde_json::json;
use usher_sandbox::{CallError, LoadError, Sandbox, componentize, limits, read_module};

use crate::{PROBE, SANDBOX, builtin, wat_guest::WatGuest};

fn refusal(module: &[u8]) -> LoadError {
    SANDBOX.load(module, &json!({})).unwrap_err()
}

#[test]
fn a_core_module_and_its_component_both_load() {
    let module = WatGuest::default().module();
    let component = componentize(&module).unwrap();
    assert_ne!(module, *component);
    SANDBOX.compile(&module).unwrap();
    SANDBOX.compile(&component).unwrap();
}

#[test]
fn a_file_cut_short_says_so() {
    for module in [PROBE, &WatGuest::default().module()] {
        for length in [0, 3, 7, 20, module.len() / 2, module.len() - 1] {
            let error = refusal(&module[..length]);
            assert_matches!(error, LoadError::Truncated(at) if at == length, "{length}");
        }
    }
}

#[test]
fn other_files_are_not_policies() {
    assert_matches!(refusal(b"def rank(): pass"), LoadError::NotWasm);
    for text in ["(module)", "(component)"] {
        assert_matches!(refusal(&wat::parse_str(text).unwrap()), LoadError::NotAPolicy);
    }
}

#[test]
fn a_damaged_interface_is_invalid() {
    let world_that_is_imported = r#"(component (@custom "wit-component-encoding" "\04\00")
        (type (component (import "a:b/w" (component)))) (export "w" (type 0)))"#;
    let section =
        [&b"\x0ecomponent-type"[..], &wat::parse_str(world_that_is_imported).unwrap()].concat();
    let module =
        [wat::parse_str("(module)").unwrap(), vec![0, section.len() as u8], section].concat();
    assert_matches!(refusal(&module), LoadError::Invalid(cause) if cause.contains("one export"));
}

#[test]
fn a_damaged_file_is_invalid() {
    let mut module = PROBE.to_vec();
    module[5_000..6_000].fill(0xff);
    assert_matches!(refusal(&module), LoadError::Invalid(_));
}

#[test]
fn features_beyond_the_listed_ones_are_refused() {
    let refused = |text: &str| refusal(&wat::parse_str(format!("(component {text})")).unwrap());
    for (text, complaint) in [
        ("(core module (func unreachable i64.add128 unreachable))", "wide arithmetic"),
        (r#"(core module (import "a" (item "b" (func)) (item "c" (func))))"#, "compact imports"),
        ("(core module (memory 1 1 shared))", "threads"),
        ("(core module (memory 1 (pagesize 1)))", "custom page sizes"),
        ("(core module (tag))", "exceptions"),
        ("(core module (type (struct)))", "gc"),
        ("(core module (type $f (func)) (type (cont $f)))", "stack switching"),
        ("(type (map u8 u8))", "map"),
        ("(type (list u8 4))", "fixed-length"),
        ("(type (stream u8))", "async"),
        (r#"(import "a" (implements "b:c/d") (instance))"#, "implements"),
    ] {
        let error = refused(text);
        let named =
            matches!(&error, LoadError::Invalid(it) if it.to_lowercase().contains(complaint));
        assert!(named, "{text}: {error}");
    }
    // These pass validation, and lack only a policy's exports.
    for fields in [
        "(func $f (return_call $f))",
        "(func unreachable f32x4.relaxed_madd drop)",
        "(memory 1) (memory 1)",
        "(global i32 (i32.add (i32.const 1) (i32.const 2)))",
    ] {
        let error = refused(&format!("(core module {fields})"));
        assert_matches!(error, LoadError::NotAPolicy, "{fields}");
    }
}

#[test]
fn an_import_that_no_host_has_is_named() {
    let guest = WatGuest {
        packages: "package acme:db { interface query { run: func(); } }",
        world: "import acme:db/query;",
        fields: r#"(import "acme:db/query" "run" (func))"#,
        ..WatGuest::default()
    };
    assert_matches!(guest.load(), Err(LoadError::UnknownImport(name)) if name == "acme:db/query");
}

#[test]
fn a_loop_at_start_fails_the_load() {
    let fields = "(func $start (loop (br 0))) (start $start)";
    let loaded = WatGuest { fields, ..WatGuest::default() }.load();
    assert_matches!(loaded, Err(LoadError::Failed(CallError::OutOfFuel { .. })));
}

#[test]
fn bad_settings_name_the_key() {
    let watermark = builtin("watermark");
    for (settings, expected) in [
        (json!({"freeze_at": 9}), "unknown field `freeze_at`, expected `cordon_at_percent` or"),
        (json!({"freeze_at_percent": "9"}), "freeze_at_percent: invalid type: string \"9\""),
        (json!({"freeze_at_percent": 900}), "freeze_at_percent is 900, but must be above 0"),
        (json!([80, 90]), "they must be an object"),
    ] {
        let error = watermark.configure(&settings).unwrap_err();
        let LoadError::BadSettings(problem) = &error else { panic!("{error}") };
        assert!(problem.contains(expected) && !problem.contains("line 1"), "{problem}");
    }
}

#[test]
fn a_module_is_read_from_a_builtin_or_a_relative_path() {
    let dir = tempfile::tempdir().unwrap();
    let read = |spec| read_module(spec, dir.path());
    fs::write(dir.path().join("mine.wasm"), PROBE).unwrap();
    fs::File::create(dir.path().join("big")).unwrap().set_len(limits::MODULE_BYTES + 1).unwrap();

    assert_eq!(read("mine.wasm").unwrap(), PROBE);
    assert_eq!(read("Builtin:Watermark").unwrap(), read("builtin:watermark").unwrap());
    assert!(read("builtin:nope").unwrap_err().to_string().contains("least-assigned, "));
    assert!(read("missing.wasm").unwrap_err().to_string().contains("missing.wasm"));
    assert!(read(".").unwrap_err().to_string().contains("it is not a file"));
    assert_matches!(read("big"), Err(LoadError::TooLarge));
}

#[test]
fn a_cached_module_is_not_compiled_again() {
    let (dir, module) = (tempfile::tempdir().unwrap(), WatGuest::default().module());
    let sandbox = || Sandbox::new(Some(dir.path())).unwrap();
    sandbox().compile(&module).unwrap();
    // This program does not answer to the compiler's command, so a child could only fail.
    sandbox().compiling_in_child().compile(&module).unwrap();
    assert!(sandbox().compiling_in_child().compile(PROBE).is_err());
}
