//! Making each host's work from steps as they were written.

pub mod file;
mod filled;
mod planned;
mod yaml;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::rc::Rc;

use bsup_host::fleet::{Pool, Work};
use bsup_host::targets::Target;
use bsup_host::template::Values;
use bsup_host::{Host, Request};

pub use planned::{Kind, Place, Planned};

use crate::descriptors;
use crate::error::{Error, Result};
use crate::flags::connect::{is_local, local_target};
use crate::flags::release::TemplateFlags;
use crate::fleet::{FleetFlags, JobOptions};
use crate::input::Input;
use crate::request::{Draft, DraftInput, FillContext, LocalFiles};
use filled::FilledStep;

/// The steps of an invocation.
pub struct Steps<'a> {
    /// With [`JobOptions::has_check`], the last is the check of `--check`, which results don't list as
    /// a step.
    pub planned: Vec<Planned>,
    pub templates: &'a TemplateFlags,
    /// The input of the steps that have none of their own.
    pub input: Input,
}

/// Completes the steps for one host after another. Once it has done so for a host, doing it again
/// reads nothing more and gives the same. So the steps of all hosts need not be in memory at once.
struct StepFiller<'a> {
    steps: &'a Steps<'a>,
    fleet: &'a FleetFlags,
    is_templated: bool,
    files: LocalFiles,
    /// Without templates every host has the same steps, which are kept here after the first.
    shared: Option<Rc<[FilledStep]>>,
}

impl<'a> Steps<'a> {
    /// The one step of `put`, whose paths and file are templates.
    pub fn of_put(request: Request, from: PathBuf, templates: &'a TemplateFlags) -> Self {
        let mut draft = Draft::new(request);
        draft.source = Some(DraftInput::TemplateFile(from));
        Self {
            planned: vec![Planned::of_flags(draft, Kind::Once)],
            templates,
            input: Input::Empty,
        }
    }

    /// Completes every host's steps, and only then performs them. It gives the exit code.
    pub fn perform(
        &self,
        fleet: &FleetFlags,
        targets: &[Target],
        options: JobOptions,
    ) -> Result<u8> {
        let is_templated =
            self.templates.template || self.planned.iter().any(|it| it.draft.has_template());
        if !is_templated && !self.templates.var.is_empty() {
            return Err(Error::usage("--var is for templates; add --template"));
        }
        let mut filler = StepFiller {
            steps: self,
            fleet,
            is_templated,
            files: LocalFiles::default(),
            shared: None,
        };
        let elsewhere = filler.check_all(targets)?;
        let first = filler.fill(&targets[0])?;
        let filler = RefCell::new(filler);
        let refill = |target: &Target| filler.borrow_mut().fill(target);
        let fill = |target: &Target| refill(target).expect("`check_all` has filled it once");
        let describe = |target: &Target| fill(target).iter().map(filled::describe).collect();
        let options = JobOptions {
            elsewhere,
            describe: is_templated.then_some(&describe),
            ..options
        };
        let by_name = HashMap::<_, _>::from_iter(targets.iter().map(|it| (&*it.name, it)));
        // The pool gets only half of the descriptors, because the targets at work need the rest.
        let pool = RefCell::new(Pool::new(|wanted| {
            descriptors::room_for(2 * wanted).div_ceil(2)
        }));
        let reach = |target: &Target| {
            let mut pool = pool.borrow_mut();
            let host = pool.lend(&target.name, || fleet.host(target));
            // The host can go back to the pool at once, since the clone that the work holds keeps it
            // connected.
            pool.make_room();
            pool.give_back(&target.name);
            host
        };
        let steps = first.iter().map(|it| &it.step).collect();
        fleet.perform_as(&options, targets, steps, &|host| {
            work(&fill(by_name[host.name()]), options.has_check, host, reach)
        })
    }
}

impl StepFiller<'_> {
    /// Finds whatever is wrong for any host, and gives the other hosts that steps run on.
    fn check_all(&mut self, targets: &[Target]) -> Result<Vec<Target>> {
        let (mut names, mut elsewhere, mut fetched_for) =
            (HashSet::new(), Vec::new(), HashMap::new());
        for target in targets {
            for (filled, planned) in self.fill(target)?.iter().zip(&self.steps.planned) {
                let other = filled.elsewhere.as_ref();
                elsewhere.extend(other.filter(|it| names.insert(it.name.clone())).cloned());
                if let Some(path) = filled.step.saved_file(&other.unwrap_or(target).name)
                    && let Some(first) = fetched_for.insert(path.clone(), &target.name)
                    && *first != target.name
                {
                    return Err(planned.origin.error(format!(
                        "to: {first} and {} would both write {}; end it with / for a folder of \
                         each host's, or put {{{{ host }}}} in it",
                        target.name,
                        path.display()
                    )));
                }
            }
        }
        Ok(elsewhere)
    }

    fn fill(&mut self, target: &Target) -> Result<Rc<[FilledStep]>> {
        if let Some(shared) = &self.shared {
            return Ok(Rc::clone(shared));
        }
        let templates = self.steps.templates;
        let variables = self.is_templated.then(|| target.variables()).transpose()?;
        let values = variables.map(|it| Values::new(&target.name, it, templates.var.clone()));
        let mut context = FillContext {
            values: values.as_ref(),
            fills_words: templates.template,
            ..FillContext::default()
        };
        let mut all = Vec::new();
        for planned in &self.steps.planned {
            let filled = self.fill_step(planned, target, &context).map_err(|why| {
                planned.origin.error(match self.is_templated {
                    true => format!("for {}: {why}", target.name),
                    false => why,
                })
            })?;
            let place = filled.elsewhere.as_ref().unwrap_or(target);
            context.follows_local_step |= is_local(place);
            context.fetched.extend(filled.step.saved_file(&place.name));
            all.push(filled);
        }
        let all = Rc::from(all);
        self.shared = (!self.is_templated).then(|| Rc::clone(&all));
        Ok(all)
    }

    fn fill_step(
        &mut self,
        planned: &Planned,
        target: &Target,
        context: &FillContext,
    ) -> std::result::Result<FilledStep, String> {
        let elsewhere = match &planned.place {
            Place::Target => None,
            Place::Local => Some(local_target()),
            Place::Named(name) => {
                let found = context
                    .text(name)
                    .and_then(|name| Ok(self.fleet.targets.look_up(&name)?));
                Some(found.map_err(|why| format!("host: {why}"))?)
            }
        };
        if matches!(planned.role.kind, Kind::Reboot { .. })
            && is_local(elsewhere.as_ref().unwrap_or(target))
        {
            return Err(
                "a reboot of this machine would end bsupctl too; run it from another".into(),
            );
        }
        let mut step = planned.draft.clone().complete(context, &mut self.files)?;
        (step.id, step.is_elsewhere) = (planned.id.clone(), elsewhere.is_some());
        Ok(FilledStep {
            step: step.or_input(&self.steps.input),
            elsewhere,
            role: planned.role,
        })
    }
}

fn work(all: &[FilledStep], has_check: bool, host: &Host, reach: impl Fn(&Target) -> Host) -> Work {
    let make = |filled: &FilledStep| {
        let elsewhere = filled.elsewhere.as_ref();
        let place = elsewhere.map_or_else(|| host.clone(), &reach);
        let command = filled.step.on(&place);
        let step = filled.role.step(command, elsewhere.is_some());
        match filled.step.id.as_ref().and_then(|id| id.name()) {
            Some(name) => step.named(name),
            None => step,
        }
    };
    let (steps, check) = all.split_at(all.len() - usize::from(has_check));
    let work = match steps {
        [only] if only.step.id.is_none() => Work::command(make(only)),
        _ => steps.iter().map(make).fold(Work::steps([]), Work::then),
    };
    check.iter().map(make).fold(work, Work::check_by)
}

#[cfg(test)]
mod tests;
