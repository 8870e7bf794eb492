//! `doctor`: checking a host step by step.

use anstyle::AnsiColor;
use bsup_host::fleet::{Event, Work};
use bsup_host::ssh::{Description, Transport};
use bsup_host::targets::Target;
use bsup_host::{ErrorKind, Host, Identity, Report, Timeout};
use clap::Args;

use super::reach::ReachFlags;
use crate::console::{Console, escape};
use crate::error::Result;
use crate::flags::connect::Connector;
use crate::show::{advice, wording};

#[derive(Args)]
pub struct Doctor {
    #[command(flatten)]
    reach: ReachFlags,
}

/// What a run passes through, in order.
#[derive(Clone, Copy, PartialEq)]
enum Layer {
    Config,
    Connect,
    HostKey,
    Login,
    Sudo,
    Cache,
    Kernel,
    Sandbox,
}

const LAYERS: [(Layer, &str); 8] = [
    (Layer::Config, "config"),
    (Layer::Connect, "connect"),
    (Layer::HostKey, "host key"),
    (Layer::Login, "login"),
    (Layer::Sudo, "sudo"),
    (Layer::Cache, "cache folder"),
    (Layer::Kernel, "kernel"),
    (Layer::Sandbox, "sandbox"),
];

impl Layer {
    fn of_failure(kind: Option<ErrorKind>) -> Self {
        use ErrorKind::*;
        match kind {
            Some(Config | InvalidRequest) => Self::Config,
            Some(Connect | Dropped | ConnectionLost) => Self::Connect,
            Some(HostKey) => Self::HostKey,
            Some(Login | Protocol) => Self::Login,
            Some(SudoRefused | WrongPassword | Identity) => Self::Sudo,
            Some(Placement | VersionMismatch) => Self::Cache,
            _ => Self::Kernel,
        }
    }
}

impl Doctor {
    pub fn run(mut self) -> Result<u8> {
        self.reach.login.transport.logs_in_anew = true;
        let targets = self.reach.targets()?;
        let (connector, fleet) = self.reach.prepare(&targets)?;
        let hosts = targets.iter().map(|target| connector.host(target));
        let mut shown = Ok(());
        let show = |event: Event| {
            if let (Event::Finished { index, mut report }, Ok(())) = (event, &shown) {
                advice::advise(&mut report);
                let findings = self.findings(&connector, &targets[index], &report);
                shown = Console::stdout().write(findings);
            }
            if shown.is_err() {
                fleet.halt("the findings could not be written");
            }
        };
        let tally = fleet.run(hosts, |host| self.probe(host), show);
        shown.map(|()| tally.exit_code())
    }

    /// Connecting tests every layer before the kernel. To test the kernel, the shim must supervise a
    /// real command.
    fn probe(&self, host: &Host) -> Work {
        let mut kernel = host.command("uname", Timeout::after(std::time::Duration::from_secs(20)));
        let (mut sandbox, identity) = (host.sandbox_tier(), self.reach.identity());
        kernel.arg("-srm").identity(identity.clone());
        sandbox.identity(identity.clone());
        Work::connect(host, identity).then(kernel).then(sandbox)
    }

    fn findings(&self, connector: &Connector, target: &Target, report: &Report) -> String {
        let console = Console::stdout();
        let ssh = connector
            .ssh(target)
            .map(|client| client.describe(&target.destination));
        let identity = self.reach.identity();
        let failed = match report.steps.iter().position(|step| !step.ok()) {
            Some(0) => Some(Layer::of_failure(report.error_kind())),
            Some(1) => Some(Layer::Kernel),
            later => later.and(Some(Layer::Sandbox)),
        };
        let said = |step: usize| String::from_utf8_lossy(&report.steps[step].stdout).into_owned();
        let mut text = format!("{}\n", target.name);
        for (layer, title) in LAYERS {
            let mut line = |colour, verdict: &str, detail: &str| {
                let verdict = console.paint(colour, &format!("{verdict:<6}"));
                text += format!("  {verdict}  {title:<12}  {}", escape::message(detail)).trim_end();
                text.push('\n');
            };
            if failed == Some(layer) {
                line(
                    AnsiColor::Red,
                    "FAILED",
                    wording::reason(report).unwrap_or(&wording::headline(report)),
                );
                break;
            }
            match (layer, &ssh) {
                (Layer::Config, Some(Ok(login))) => line(AnsiColor::Green, "ok", &route(login)),
                (Layer::Config | Layer::Connect | Layer::HostKey | Layer::Login, None) => {}
                (Layer::Sudo, _) if identity == Identity::Operator => {
                    line(AnsiColor::Yellow, "-", "not checked; add --sudo or --as");
                }
                (Layer::Sudo, _) => line(AnsiColor::Green, "ok", &format!("runs as {identity}")),
                (Layer::Cache, _) if !report.steps[0].ok() => {}
                (Layer::Cache, _) => line(AnsiColor::Green, "ok", &said(0)),
                (Layer::Kernel, _) => line(AnsiColor::Green, "ok", &said(1)),
                (Layer::Sandbox, _) => match said(2).trim_end() {
                    "unverified" => line(
                        AnsiColor::Yellow,
                        "-",
                        "unverified: neither docker nor podman answers",
                    ),
                    tier => line(AnsiColor::Green, "ok", tier),
                },
                _ => line(AnsiColor::Green, "ok", ""),
            }
        }
        text
    }
}

fn route(login: &Description) -> String {
    let (user, host, port, reason) = (&login.user, &login.host, login.port, &login.reason);
    let through = String::from_iter(login.proxy.iter().map(|it| format!(" through {it}")));
    let client = match login.transport {
        Transport::OpenSsh => "the system's ssh",
        _ => "ssh2",
    };
    format!("{user}@{host} port {port}{through}, by {client}, because {reason}")
}
