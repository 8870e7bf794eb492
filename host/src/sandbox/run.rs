//! A whole sandboxed run: finding a runtime that answers, and using one of its containers.

use std::ffi::OsString;

use super::checks::{self, Unfit};
use super::container::Container;
use super::evidence::Evidence;
use super::host::SandboxHost;
use super::runtime::Runtime;
use super::spec::{Refusal, Spec};
use crate::ErrorKind;

pub(super) fn run(spec: &Spec, argv: &[OsString]) -> Evidence {
    let mut evidence = Evidence::pending(spec, argv);
    if let Err(refusal) = try_each_runtime(spec, &mut evidence) {
        evidence.report = *refusal;
    }
    evidence
}

fn try_each_runtime(spec: &Spec, evidence: &mut Evidence) -> Result<(), Refusal> {
    spec.check()
        .map_err(|failure| spec.refusal(failure.kind, failure))?;
    if evidence.command.is_empty() {
        let reason = "the command is empty; name a program";
        return Err(spec.refusal(ErrorKind::InvalidRequest, reason));
    }
    let host = SandboxHost::connect(spec)?;
    let mut reasons = Vec::new();
    for runtime in spec.runtime.map_or(Runtime::ALL.into(), |only| vec![only]) {
        if !host.has(runtime) {
            reasons.push(format!("{runtime} is not installed"));
            continue;
        }
        let mut result = try_container(&host, runtime, &[], evidence);
        if let Err(Unfit::HasVolumes(volumes)) = &result
            && evidence.removed()
        {
            result = try_container(&host, runtime, volumes, evidence);
        }
        match result {
            Ok(()) => return Ok(()),
            Err(Unfit::NoAnswer(reason)) => reasons.push(reason),
            Err(Unfit::HasVolumes(found)) => {
                let reason = format!(
                    "{runtime} gave the container writable volumes at {found:?}; use an image without them"
                );
                return Err(spec.refusal(ErrorKind::Unsupported, reason));
            }
            Err(Unfit::Refused(refusal)) => return Err(refusal),
        }
    }
    let reason = format!(
        "no container runtime answers: {}; install or start Docker or Podman, or use an account that may call it",
        reasons.join(", and ")
    );
    Err(spec.refusal(ErrorKind::Unsupported, reason))
}

/// Makes a container with `volumes` covered, runs the command if it is fit, and removes it.
fn try_container(
    host: &SandboxHost,
    runtime: Runtime,
    volumes: &[String],
    evidence: &mut Evidence,
) -> Result<(), Unfit> {
    let hosts_file = match runtime {
        Runtime::Podman => Some(host.make_hosts_file()?),
        Runtime::Docker => None,
    };
    let hosts_path = hosts_file.as_ref().map(|file| file.path.as_str());
    let mut container = Container::new(host, runtime, volumes, hosts_path);
    let checked = checks::start_and_check(&mut container);
    if let Some(file) = hosts_file {
        file.remove();
    }
    let result = checked.map(|image| container.execute(&image, evidence));
    if !matches!(result, Err(Unfit::NoAnswer(_))) {
        evidence.removal_error = container.remove().err();
        evidence.container = Some(container.name);
    }
    result
}
