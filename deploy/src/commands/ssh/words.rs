//! ssh's command line: its flags, the host, and the command.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use bsup_host::ssh::Destination;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, value_parser};

use super::options::{NO_FORWARDING, SshOption, SshOptions, cannot_honour};
use crate::console::note;
use crate::error::{Error, Result};

/// One of ssh's flags.
struct Flag {
    letter: &'static str,
    /// The name of its value, or nothing if it takes none.
    value: &'static str,
    meaning: Meaning,
    /// A flag whose help is empty is left out of `--help`.
    help: &'static str,
}

enum Meaning {
    /// These lines of ssh_config. They beat `-o` and earlier flags.
    Lines(&'static [&'static str]),
    /// Its value, for this keyword. That too beats `-o` and earlier flags.
    Overrides(&'static str),
    /// The same as `-o` with this keyword, so that the first wins.
    Sets(&'static str),
    /// `-o` itself.
    Line,
    /// It can't be honoured, for this reason.
    Refused(&'static str),
}

const fn flag(
    letter: &'static str,
    value: &'static str,
    meaning: Meaning,
    help: &'static str,
) -> Flag {
    Flag {
        letter,
        value,
        meaning,
        help,
    }
}

/// `-F`, `-v`, `-G`, `-O` and `-V` are declared with our own flags.
#[rustfmt::skip]
const FLAGS: &[Flag] = {
    use Meaning::*;
    const NO_LOG: &str = "bsup writes its trace to stderr; redirect that";
    &[
        flag("l", "USER", Sets("User"), "Log in as this account"),
        flag("p", "PORT", Sets("Port"), "Connect to this port"),
        flag("i", "FILE", Sets("IdentityFile"), "Offer this key"),
        flag("J", "HOSTS", Sets("ProxyJump"), "Go through these jump hosts"),
        flag("o", "OPTION", Line, "A line of ssh_config, such as Port=2222"),
        flag("n", "", Lines(&["StdinNull=yes"]), "Give the command empty input, and leave our own stdin unread"),
        flag("q", "", Lines(&["LogLevel=QUIET"]), "Print nothing of our own, once the command line is accepted"),
        flag("t", "", Lines(&["RequestTTY=yes"]), "Give the command a terminal if stdin is one; twice, in any case"),
        flag("T", "", Lines(&["RequestTTY=no"]), "Give it no terminal [default]"),
        flag("s", "", Lines(&["SessionType=subsystem"]), "COMMAND is the subsystem sftp"),
        flag("4", "", Lines(&["AddressFamily=inet"]), "Use only IPv4"),
        flag("6", "", Lines(&["AddressFamily=inet6"]), "Use only IPv6"),
        flag("A", "", Lines(&["ForwardAgent=yes"]), "Forward the agent"),
        flag("C", "", Lines(&["Compression=yes"]), "Compress"),
        flag("2", "", Lines(&[]), ""),
        flag("a", "", Lines(&["ForwardAgent=no"]), ""),
        flag("B", "NAME", Overrides("BindInterface"), ""),
        flag("b", "ADDRESS", Overrides("BindAddress"), ""),
        flag("c", "LIST", Overrides("Ciphers"), ""),
        flag("D", "PORT", Sets("DynamicForward"), ""),
        flag("E", "FILE", Refused(NO_LOG), ""),
        flag("e", "CHARACTER", Overrides("EscapeChar"), ""),
        flag("f", "", Lines(&["ForkAfterAuthentication=yes"]), ""),
        flag("g", "", Refused(NO_FORWARDING), ""),
        flag("I", "LIBRARY", Overrides("PKCS11Provider"), ""),
        flag("K", "", Lines(&["GSSAPIAuthentication=yes", "GSSAPIDelegateCredentials=yes"]), ""),
        flag("k", "", Lines(&["GSSAPIDelegateCredentials=no"]), ""),
        flag("L", "PORTS", Sets("LocalForward"), ""),
        flag("M", "", Lines(&["ControlMaster=yes"]), ""),
        flag("m", "LIST", Overrides("MACs"), ""),
        flag("N", "", Refused("bsup connects only to run a command; use ssh for that"), ""),
        flag("P", "TAG", Sets("Tag"), ""),
        flag("Q", "QUERY", Refused("ask ssh itself"), ""),
        flag("R", "PORTS", Sets("RemoteForward"), ""),
        flag("S", "PATH", Overrides("ControlPath"), ""),
        flag("W", "PLACE", Refused(NO_FORWARDING), ""),
        flag("w", "TUNNEL", Refused(NO_FORWARDING), ""),
        flag("X", "", Lines(&["ForwardX11=yes"]), ""),
        flag("x", "", Lines(&["ForwardX11=no"]), ""),
        flag("Y", "", Lines(&["ForwardX11=yes"]), ""),
        flag("y", "", Refused(NO_LOG), ""),
    ]
};

/// One use of a flag.
struct Use {
    flag: &'static Flag,
    value: String,
    /// Its place on the command line.
    index: usize,
}

/// The part of the command line that is ssh's.
pub struct SshWords {
    uses: Vec<Use>,
    /// `-t` was repeated.
    forces_terminal: bool,
    destination: String,
    destination_index: usize,
    /// The command's words, joined by spaces as ssh joins them.
    pub command: OsString,
}

impl SshWords {
    /// Where to log in, and the other options.
    pub fn read(&self) -> Result<(Destination, SshOptions)> {
        let mut destination: Destination = self.destination.parse().map_err(Error::usage)?;
        let (mut overriding, mut in_order) = (Vec::new(), Vec::new());
        for Use { flag, value, index } in &self.uses {
            let written = format!("-{} {value}", flag.letter).trim_end().to_owned();
            let option = |keyword, value| SshOption::new(keyword, value, written.clone());
            match flag.meaning {
                Meaning::Lines(_) if flag.letter == "t" && self.forces_terminal => {
                    overriding.push(option("RequestTTY", "force"));
                }
                Meaning::Lines(lines) => {
                    let pairs = lines.iter().filter_map(|line| line.split_once('='));
                    overriding.extend(pairs.map(|(keyword, value)| option(keyword, value)));
                }
                Meaning::Overrides(keyword) => overriding.push(option(keyword, value)),
                Meaning::Sets("IdentityFile") if is_missing_key(value) => {}
                Meaning::Sets(keyword) => in_order.push((*index, option(keyword, value))),
                Meaning::Line => in_order.push((*index, SshOption::parse(value))),
                Meaning::Refused(why) => return Err(cannot_honour(&written, why)),
            }
        }
        // As with ssh, `-l a b@host` logs in as a, and `b@host -l a` as b.
        let port = destination.port.map(|port| port.to_string());
        for (keyword, value) in [("User", destination.user.take()), ("Port", port)] {
            let option = value.map(|it| SshOption::new(keyword, &it, self.destination.clone()));
            in_order.extend(option.map(|option| (self.destination_index, option)));
        }
        in_order.sort_by_key(|(index, _)| *index);
        let in_order = in_order.into_iter().map(|(_, option)| option);
        let mut options = SshOptions(overriding.into_iter().rev().chain(in_order).collect());

        // The user goes back into the destination, where the library vets it, because it may come from
        // a URL that a stranger wrote.
        destination.user = options.take("User").map(|option| option.value);
        if let Some(option) = options.take("Port") {
            let port = option.value.parse().ok().filter(|&port| port > 0);
            let why = "a port is a number from 1 to 65535";
            destination.port = Some(port.ok_or_else(|| option.refused(why))?);
        }
        Ok((destination, options))
    }
}

/// Warns if the key of `-i` does not exist. ssh does so too, and then tries the usual keys as if it had
/// not been named.
fn is_missing_key(path: &str) -> bool {
    let error = Path::new(path).metadata().err();
    let error = error.filter(|_| !path.starts_with('~'));
    error
        .inspect(|error| note(&format!("leaving out the key {path}: {error}")))
        .is_some()
}

impl Args for SshWords {
    fn augment_args(command: Command) -> Command {
        let flags = FLAGS.iter().map(|flag| {
            let arg = Arg::new(flag.letter).short(flag.letter.chars().next());
            let arg = arg.help(flag.help).hide(flag.help.is_empty());
            match flag.value {
                "" => arg.action(ArgAction::Count),
                name => (arg.action(ArgAction::Append).value_name(name)).allow_hyphen_values(true),
            }
        });
        let destination = Arg::new("destination")
            .value_name("[USER@]HOST")
            .required(true)
            .help("A host, or an alias from ssh_config");
        let words = Arg::new("words")
            .value_name("COMMAND")
            .help("Words that are joined by spaces, for the login shell to read")
            .value_parser(value_parser!(OsString))
            .num_args(1..)
            .trailing_var_arg(true);
        let command = command.args([destination, words]);
        command.next_help_heading("As for ssh").args(flags)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for SshWords {
    fn from_arg_matches(matches: &ArgMatches) -> std::result::Result<Self, clap::Error> {
        let mut uses = Vec::new();
        for flag in FLAGS {
            let values: Vec<String> = match flag.value {
                "" => vec![String::new(); matches.get_count(flag.letter).min(1).into()],
                _ => (matches.get_many(flag.letter).unwrap_or_default().cloned()).collect(),
            };
            let indices = matches.indices_of(flag.letter).unwrap_or_default();
            uses.extend((indices.zip(values)).map(|(index, value)| Use { flag, value, index }));
        }
        uses.sort_by_key(|it| it.index);
        let words = Vec::from_iter(matches.get_raw("words").unwrap_or_default());
        Ok(Self {
            uses,
            forces_terminal: matches.get_count("t") > 1,
            destination: matches.get_one("destination").cloned().unwrap_or_default(),
            destination_index: matches.index_of("destination").unwrap_or_default(),
            command: words.join(OsStr::new(" ")),
        })
    }

    fn update_from_arg_matches(
        &mut self,
        matches: &ArgMatches,
    ) -> std::result::Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|updated| *self = updated)
    }
}
