//! A step as it was written: its request, where it runs, and its part in the release.

use std::time::Duration;

use bsup_host::request::Action;
use bsup_host::{Command, When, fleet};

use super::file::Origin;
use crate::flags::release::PatienceFlags;
use crate::flags::units;
use crate::input::stdin;
use crate::request::{Defaults, Draft, DraftInput, Id, Keys, RequestFlags};

const CHECK_TIMEOUT: Duration = Duration::from_secs(60);
const REBOOT_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// The error says what is wrong with a step, and begins with the key at fault if there is one.
type Result<T> = std::result::Result<T, String>;

pub struct Planned {
    pub draft: Draft,
    /// Only a step from a file of steps has an id.
    pub id: Option<Id>,
    pub origin: Origin,
    pub place: Place,
    pub role: Role,
}

#[derive(PartialEq)]
pub enum Place {
    /// The target that the steps are being run for.
    Target,
    Local,
    Named(String),
}

#[derive(Clone, Copy, Default)]
pub struct Role {
    pub kind: Kind,
    pub when: Option<When>,
    pub(super) fresh: Option<bool>,
    pub(super) host_timeout: Option<Duration>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Kind {
    #[default]
    Once,
    Check {
        timeout: Duration,
        soak: Duration,
    },
    Reboot {
        timeout: Duration,
    },
}

impl Kind {
    pub fn check(flags: &PatienceFlags) -> Self {
        Self::Check {
            timeout: flags.check_timeout.unwrap_or(CHECK_TIMEOUT),
            soak: flags.soak.unwrap_or_default(),
        }
    }

    pub fn reboot(flags: &PatienceFlags) -> Self {
        let timeout = flags.reboot_timeout.unwrap_or(REBOOT_TIMEOUT);
        Self::Reboot { timeout }
    }
}

impl Planned {
    /// A step that the command line describes.
    pub fn of_flags(mut draft: Draft, kind: Kind) -> Self {
        if matches!(kind, Kind::Check { .. }) {
            draft
                .source
                .get_or_insert(DraftInput::Bytes(Default::default()));
        }
        Self {
            draft,
            id: None,
            origin: Origin::default(),
            place: Place::Target,
            role: Role {
                kind,
                ..Role::default()
            },
        }
    }

    pub fn of_keys(
        mut keys: Keys,
        request_flags: &mut RequestFlags,
        patience_flags: &mut Defaults<PatienceFlags>,
    ) -> Result<Self> {
        let check = keys.text("check")?;
        let (is_check, is_reboot) = (check.is_some(), keys.switch("expect_reboot")?);
        refuse_misfits(&mut keys, is_check, is_reboot)?;
        let place = place(&mut keys)?;
        // A check's own `timeout` is how long it has to pass, unless another key says that.
        let timeout_is_patience = keys.is_set("timeout") && !keys.is_set("check_timeout");
        let mut patience = patience_flags.with_keys(&mut keys)?;
        let fresh = keys
            .contains("fresh")
            .then(|| keys.switch("fresh"))
            .transpose()?;
        let host_timeout = keys
            .text("wait_for_host")?
            .map(|it| units::positive_duration(&it));
        let host_timeout = host_timeout
            .transpose()
            .map_err(|why| format!("wait_for_host: {why}"))?;
        let when = match keys.text("when")?.as_deref() {
            None => None,
            Some("failed") => Some(When::Failed),
            Some("always") => Some(When::Always),
            Some(_) => return Err("when: write failed or always".into()),
        };
        let draft = request_flags.draft(keys, check)?;
        // A second reader of stdin would find it empty, and put an empty file.
        if let Some(DraftInput::TemplateFile(path)) = &draft.source {
            stdin::claim_if_stream(path).map_err(|why| format!("from: {why}"))?;
        }
        if timeout_is_patience {
            patience.check_timeout = draft.request.timeout;
        }
        let kind = match is_check {
            true => Kind::check(&patience),
            false if is_reboot => Kind::reboot(&patience),
            false => Kind::Once,
        };
        if is_reboot && !matches!(draft.request.action, Action::Execute(_)) {
            return Err("expect_reboot: only a program can restart a host".into());
        }
        Ok(Self {
            place,
            role: Role {
                kind,
                when,
                fresh,
                host_timeout,
            },
            ..Self::of_flags(draft, kind)
        })
    }

    pub fn takes_shared_input(&self) -> bool {
        self.draft.source.is_none() && matches!(self.draft.request.action, Action::Execute(_))
    }

    /// Why the step needs a controller that stays, if it does: no receipt on its host would record it.
    pub fn need_of_controller(&self) -> Option<&'static str> {
        match self.role.kind {
            Kind::Check { .. } => Some("a check"),
            Kind::Reboot { .. } => Some("a reboot"),
            Kind::Once if self.role.when.is_some() => Some("a step with when"),
            Kind::Once if self.place != Place::Target => Some("a step on another host"),
            Kind::Once => match self.draft.request.action {
                Action::Sync(_) => Some("a sync"),
                Action::Fetch(_) => Some("a get"),
                _ => self.draft.save_as.as_ref().map(|_| "a get"),
            },
        }
    }
}

impl Role {
    /// `is_elsewhere` says that the command runs on another host than the target.
    pub fn step(self, command: Command, is_elsewhere: bool) -> fleet::Step {
        let mut step = match self.kind {
            Kind::Once => fleet::Step::new(command),
            // A check on the target logs in anew. One on another host uses the connection that all
            // steps there share.
            Kind::Check { timeout, soak } => {
                fleet::Step::check(command, timeout, soak).fresh(!is_elsewhere)
            }
            Kind::Reboot { timeout } => fleet::Step::reboot(command, timeout),
        };
        if let Some(fresh) = self.fresh {
            step = step.fresh(fresh);
        }
        if let Some(when) = self.when {
            step = step.when(when);
        }
        match self.host_timeout {
            Some(timeout) => step.wait_for_host(timeout),
            None => step,
        }
    }
}

fn place(keys: &mut Keys) -> Result<Place> {
    if keys.is_null("host") {
        return Err("host: it is empty; name one, or leave the key out".into());
    }
    match (keys.text("host")?, keys.switch("local")?) {
        (None, false) => Ok(Place::Target),
        (None, true) => Ok(Place::Local),
        (Some(name), false) => Ok(Place::Named(name)),
        (Some(_), true) => Err("choose host or local".into()),
    }
}

/// Refuses the keys that would otherwise be ignored.
fn refuse_misfits(keys: &mut Keys, is_check: bool, is_reboot: bool) -> Result<()> {
    let first_of = |names: &[&'static str]| names.iter().copied().find(|key| keys.is_set(key));
    let of_output = ["head", "tail", "max_stdout", "max_stderr"];
    if let Some(key) = first_of(&["job", "detach"]) {
        Err(format!(
            "{key}: the steps are one job; remove {key}, and pass --{key}"
        ))
    } else if let Some(key) = first_of(&["check_timeout", "soak"]).filter(|_| !is_check) {
        Err(format!(
            "{key}: it is for a check; write that as a step of its own"
        ))
    } else if let Some(key) = first_of(&of_output).filter(|_| is_check) {
        Err(format!(
            "{key}: a check keeps only the end of its last output; remove it"
        ))
    } else if keys.is_set("reboot_timeout") && !is_reboot {
        Err("reboot_timeout: it needs expect_reboot: true".into())
    } else if is_check && is_reboot {
        Err("expect_reboot: a check is repeated, so it can't restart the host".into())
    } else if keys.contains("after_success") && !keys.switch("after_success")? {
        Err("after_success: a step always needs the one before it; remove it, or write when: always".into())
    } else {
        Ok(())
    }
}
