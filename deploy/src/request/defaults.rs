//! Letting a request's keys override a group of flags.
//!
//! Everything follows from the flags' own declarations. `--max-procs` has the key `max_procs`. A
//! key replaces its flag, or adds to one that can be repeated. It also replaces the flags that
//! conflict with it, and null undoes its flag. The flag's parser reads the value.

use std::error::Error;
use std::ffi::{OsStr, OsString};
use std::ops::Deref;

use clap::error::{ContextKind, ErrorKind};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

use super::{Keys, Result};

/// A group of flags as the command line gave them. Flatten it where the group itself would be.
pub struct Defaults<T> {
    flags: T,
    /// Knows only this group's flags.
    parser: Box<Command>,
    /// The key of each of the parser's flags.
    keys: Vec<String>,
    given: Vec<Setting>,
}

/// One use of a flag.
#[derive(Clone)]
struct Setting {
    key: String,
    /// It is `--flag` or `--flag=value`.
    word: OsString,
}

impl Setting {
    fn new(flag: &Arg, value: impl AsRef<OsStr>) -> Self {
        let mut word = OsString::from(format!("--{}", flag.get_long().unwrap_or_default()));
        if flag.get_action().takes_values() {
            word.extend(["=".as_ref(), value.as_ref()]);
        }
        let key = key_of(flag);
        Self { key, word }
    }
}

fn key_of(flag: &Arg) -> String {
    flag.get_long().unwrap_or_default().replace('-', "_")
}

impl<T: Args + Clone> Defaults<T> {
    /// The group with none of its flags given.
    pub fn none() -> Self {
        let matches = parser_of::<T>().get_matches_from([""; 0]);
        Self::from_arg_matches(&matches).expect("no flag of the group is required")
    }

    /// The keys of the group's flags.
    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.keys.iter()
    }

    /// The first of the group's flags that the command line gave.
    pub fn first_given(&self) -> Option<String> {
        let first = self.given.first()?;
        Some(format!("--{}", first.key.replace('_', "-")))
    }

    /// Takes this group's keys out of a request, and gives the flags that result.
    pub fn with_keys(&mut self, keys: &mut Keys) -> Result<T> {
        if !self.keys().any(|key| keys.contains(key)) {
            return Ok(self.flags.clone());
        }
        let (mut kept, mut added) = (self.given.clone(), Vec::new());
        // Most invocations have no keys, so only now is this worth its time. A repeat does nothing.
        self.parser.build();
        for flag in self.parser.get_arguments() {
            let key = key_of(flag);
            if !keys.contains(&key) {
                continue;
            }
            let repeats = matches!(flag.get_action(), ArgAction::Append);
            let values = if repeats {
                keys.repeated(&key)?
            } else if flag.get_action().takes_values() {
                keys.text(&key)?.map(|value| vec![value])
            } else {
                keys.switch(&key)?.then(|| vec![String::new()])
            };
            if !repeats || values.is_none() {
                kept.retain(|setting| setting.key != key);
            }
            if let Some(values) = values {
                let conflicting = self.conflicting_keys(flag);
                kept.retain(|setting| !conflicting.contains(&setting.key));
                added.extend(values.iter().map(|value| Setting::new(flag, value)));
            }
        }
        let words = kept.into_iter().chain(added).map(|setting| setting.word);
        let matches = self.parser.try_get_matches_from_mut(words);
        matches
            .and_then(|matches| T::from_arg_matches(&matches))
            .map_err(|error| in_terms_of_keys(&error))
    }

    /// A conflict is declared on only one of its two flags.
    fn conflicting_keys(&self, flag: &Arg) -> Vec<String> {
        let declares = |one, other| self.parser.get_arg_conflicts_with(one).contains(&other);
        let others = self.parser.get_arguments();
        let conflicting = others.filter(|other| declares(flag, *other) || declares(other, flag));
        conflicting.map(key_of).collect()
    }
}

fn parser_of<T: Args>() -> Command {
    let bare = Command::new("request").no_binary_name(true);
    T::augment_args(bare.disable_help_flag(true))
}

/// clap's own message would speak of flags, and add lines of usage.
fn in_terms_of_keys(error: &clap::Error) -> String {
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let key = |kind| {
        let shown = context(kind);
        let flag = shown.split([' ', ',']).next().unwrap_or_default();
        flag.trim_start_matches('-').replace('-', "_")
    };
    let (at_fault, choices) = (
        key(ContextKind::InvalidArg),
        context(ContextKind::ValidValue),
    );
    match (error.kind(), error.source()) {
        (ErrorKind::ArgumentConflict, _) => {
            format!("choose {at_fault} or {}", key(ContextKind::PriorArg))
        }
        (_, Some(why)) => format!("{at_fault}: {why}"),
        _ if choices.is_empty() => format!("{at_fault}: it is empty; write a value, or null"),
        _ => format!("{at_fault}: write one of {choices}"),
    }
}

impl<T> Deref for Defaults<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.flags
    }
}

impl<T: Args> Args for Defaults<T> {
    fn augment_args(command: Command) -> Command {
        T::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        T::augment_args_for_update(command)
    }
}

impl<T: Args> FromArgMatches for Defaults<T> {
    fn from_arg_matches(matches: &ArgMatches) -> std::result::Result<Self, clap::Error> {
        Self::from_arg_matches_mut(&mut matches.clone())
    }

    /// clap calls this one, which copies no other flag's values.
    fn from_arg_matches_mut(matches: &mut ArgMatches) -> std::result::Result<Self, clap::Error> {
        let (parser, mut given) = (Box::new(parser_of::<T>()), Vec::new());
        for flag in parser.get_arguments() {
            let id = flag.get_id().as_str();
            if matches.value_source(id) == Some(ValueSource::CommandLine) {
                let values = matches.get_raw(id).into_iter().flatten();
                given.extend(values.map(|value| Setting::new(flag, value)));
            }
        }
        Ok(Self {
            flags: T::from_arg_matches_mut(matches)?,
            keys: parser.get_arguments().map(key_of).collect(),
            parser,
            given,
        })
    }

    fn update_from_arg_matches(
        &mut self,
        matches: &ArgMatches,
    ) -> std::result::Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|updated| *self = updated)
    }
}
