//! Each flag of a run, and its key in JSON, must reach the right field of the request.

use clap::{Args, FromArgMatches};
use serde_json::{Value, json};

use super::{RequestFlags, lines};

/// Each flag, a value for it, and the one part of a request that it changes.
const WIRING: &[(&str, &str, &str)] = &[
    ("sudo", "", r#"identity="root""#),
    ("as", "app", r#"identity={"account":"app"}"#),
    ("timeout", "2", r#"timeout={"nanos":0,"secs":2}"#),
    ("grace", "2", r#"grace={"nanos":0,"secs":2}"#),
    ("on-disconnect", "finish", r#"on_disconnect="finish""#),
    ("cwd", "/d", r#"directory="/d""#),
    ("drain", "2", r#"drain={"nanos":0,"secs":2}"#),
    ("leftovers", "kill", r#"leftovers="kill""#),
    ("pty", "", r#"pty="input_and_output""#),
    ("cpu-time", "2", r#"cpu_time={"nanos":0,"secs":2}"#),
    ("max-procs", "2", "max_procs=2"),
    ("chroot", "/d", r#"root="/d""#),
    ("env", "K=V", r#"variables=[["K",{"set":"V"}]]"#),
    ("send-env", "PATH", r#"variables=[["PATH",{"set":"#),
    ("env-clear", "", r#"environment="empty""#),
    ("env-basic", "", r#"environment="basic""#),
    ("env-inherit", "", r#"environment="inherited""#),
    ("max-stdout", "2", r#"stdout={"limit":2}"#),
    ("max-stderr", "2", r#"stderr={"limit":2}"#),
    ("head", "2", r#"stderr={"head":2} stdout={"head":2}"#),
    ("tail", "2", r#"stderr={"tail":2} stdout={"tail":2}"#),
    ("merge", "", "merge=true"),
];

fn parser() -> clap::Command {
    RequestFlags::augment_args(clap::Command::new("request").no_binary_name(true))
}

/// The fields of the request that `flags` and `keys` make, each as `name=value`.
fn fields(flags: &str, mut keys: Value) -> Vec<String> {
    let matches = parser().get_matches_from(flags.split_whitespace());
    keys["shell"] = ":".into();
    let line = lines(keys.to_string().as_bytes()).next().unwrap().unwrap();
    let mut flags = RequestFlags::from_arg_matches(&matches).unwrap();
    let mut request = json!(flags.step(line.keys.unwrap()).unwrap().request);
    let program = request["action"].take()["execute"].take();
    let fields = [&request, &program].map(|part| part.as_object().unwrap());
    let fields = fields.into_iter().flatten();
    fields.map(|(name, it)| format!("{name}={it}")).collect()
}

#[test]
fn each_flag_and_its_key_set_the_right_field_and_null_undoes_the_flag() {
    assert_eq!(WIRING.len(), parser().get_arguments().count());
    let plain = fields("", json!({}));
    for (name, value, expected) in WIRING {
        let (flag, key) = (format!("--{name} {value}"), name.replace('-', "_"));
        let mut changed = fields(&flag, json!({}));
        let value = match *value {
            "" => json!(true),
            text => json!(text),
        };
        assert_eq!(fields("", json!({&key: value})), changed, "{key}");
        assert_eq!(fields(&flag, json!({&key: null})), plain, "{key}");
        changed.retain(|field| !plain.contains(field));
        assert!(changed.join(" ").starts_with(expected), "{changed:?}");
    }
}

#[test]
fn a_key_replaces_the_flags_that_conflict_with_it_and_adds_to_a_list() {
    for (flags, keys, same_as) in [
        ("--head 1", json!({"max_stderr": 2}), "--max-stderr 2"),
        ("--max-stdout 1", json!({"tail": 2}), "--tail 2"),
        ("--env-inherit", json!({"env_clear": true}), "--env-clear"),
        (
            "--env-inherit",
            json!({"env_clear": false}),
            "--env-inherit",
        ),
        ("--as app", json!({"sudo": true}), "--sudo"),
        ("--as app", json!({"sudo": false}), ""),
        ("--env A", json!({"env": {"B": "-"}}), "--env A --env B=-"),
    ] {
        assert_eq!(fields(flags, keys), fields(same_as, json!({})), "{flags}");
    }
}
