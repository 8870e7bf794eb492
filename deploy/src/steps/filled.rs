//! A step that is complete for one host, and how `--dry-run` shows it.

use bsup_host::request::{Action, Variable};
use bsup_host::targets::Target;
use serde_json::{Value, json};

use super::planned::{Kind, Role};
use crate::input::Input;
use crate::request::PreparedStep;
use crate::show::stages::StepDescription;

pub struct FilledStep {
    pub step: PreparedStep,
    /// The host that the step runs on, if that is not the target.
    pub elsewhere: Option<Target>,
    pub role: Role,
}

pub fn describe(filled: &FilledStep) -> StepDescription {
    let (step, elsewhere, role) = (&filled.step, &filled.elsewhere, filled.role);
    let request = &step.request;
    let (file, text) = match &step.input {
        Some(Input::File(path, _) | Input::InTurn(path)) => (Some(path.to_string_lossy()), None),
        Some(Input::Bytes(bytes) | Input::Filled(bytes, _)) if !bytes.is_empty() => {
            (None, Some(String::from_utf8_lossy(bytes)))
        }
        _ => (None, None),
    };
    let mut keys = vec![
        ("id", json!(step.id.as_ref().and_then(|id| id.name()))),
        ("host", json!(elsewhere.as_ref().map(|it| &it.name))),
        ("when", json!(role.when)),
        ("as", json!(request.identity.name())),
        ("cwd", json!(request.directory)),
    ];
    match &request.action {
        Action::Execute(program) => {
            let variables = program.variables.iter().filter_map(|it| match it {
                (name, Variable::Set(value)) => Some((name.to_string_lossy(), value)),
                _ => None,
            });
            let variables = Value::from_iter(variables.map(|(name, value)| (name, json!(value))));
            keys.push(match (&program.argv[..], role.kind) {
                ([_, _, text], Kind::Check { .. }) => ("check", json!(text)),
                (argv, _) if step.script.is_some() => ("script", json!(argv)),
                ([shell, option, text], _) if shell.0 == "/bin/sh" && option.0 == "-c" => {
                    ("shell", json!(text))
                }
                (argv, _) => ("argv", json!(argv)),
            });
            let is_reboot = matches!(role.kind, Kind::Reboot { .. });
            keys.extend([
                ("env", variables),
                ("chroot", json!(program.root)),
                ("stdin", json!(text)),
                ("stdin_from", json!(file)),
                ("expect_reboot", json!(is_reboot)),
            ]);
        }
        Action::Put(put) => keys.extend([
            ("put", json!(put.path)),
            ("mode", json!(put.mode.map(|mode| format!("{mode:o}")))),
            ("owner", json!(put.owner)),
            ("in_place", json!(put.in_place)),
            ("from", json!(file)),
            ("content", json!(text)),
        ]),
        Action::Sync(sync) => keys.extend([
            ("sync", json!(sync.to)),
            ("from", json!(sync.from)),
            ("base", json!(sync.base)),
            ("owner", json!(sync.owner)),
            ("exclude", json!(sync.exclude)),
            ("delete", json!(sync.delete)),
            ("compare", json!(sync.compare)),
        ]),
        Action::Fetch(fetch) => keys.extend([
            ("get", json!(fetch.paths)),
            ("to", json!(fetch.to)),
            ("recursive", json!(fetch.recursive)),
        ]),
        _ => keys.extend([
            ("get", json!(request.subject().to_string_lossy())),
            (
                "to",
                json!(step.save_as.as_ref().map(|it| it.to_string_lossy())),
            ),
        ]),
    }
    let defaults = [json!(null), json!(false), json!([]), json!({})];
    keys.retain(|(_, value)| !defaults.contains(value));
    keys
}
