//! `bsupctl`: it parses flags and presents results. The work is done by `bsup-host`.
//!
//! It is a library only so that the fuzz targets can link it, and has no stable API.

mod commands;
mod console;
mod descriptors;
mod error;
mod examples;
mod flags;
mod fleet;
#[cfg(feature = "fuzzing")]
pub mod fuzz;
mod history;
mod input;
mod interrupt;
mod lock;
mod pipes;
mod request;
mod show;
mod spool;
mod steps;
mod targets;
mod trace;

use std::process::ExitCode;

use clap::{ArgAction, CommandFactory, Parser, Subcommand};

/// Run bounded, killable commands on this machine, one host or a fleet
#[derive(Parser)]
#[command(name = "bsupctl", version)]
struct Cli {
    /// Trace connecting, elevating, placing and running; twice for more
    #[arg(short, long, global = true, action = ArgAction::Count, display_order = 900)]
    verbose: u8,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Run a program, shell text or a list of steps on each target
    #[command(after_help = examples::RUN)]
    Run(Box<commands::run::Run>),
    /// Read JSON requests from stdin and write a JSON result for each
    #[command(after_help = examples::BATCH)]
    Batch(commands::batch::Batch),
    /// Stand in for ssh, under rsync, git, scp or Ansible; a link named bsup-ssh does the same
    #[command(after_help = examples::SSH)]
    Ssh(Box<commands::ssh::Ssh>),
    /// Replace files on each target, atomically
    #[command(after_help = examples::PUT)]
    Put(commands::files::PutCommand),
    /// Make a folder on each target hold what a local one does, sending only what changed
    #[command(after_help = examples::SYNC)]
    Sync(commands::sync::Sync),
    /// Fetch files or folders from each target
    #[command(after_help = examples::GET)]
    Get(commands::files::GetCommand),
    /// Follow an earlier job's output, and give its results; Ctrl-C leaves it running
    #[command(after_help = examples::ATTACH)]
    Attach(commands::attach::JobFlags),
    /// Stop an earlier job, and wait until it has ended
    #[command(after_help = examples::CANCEL)]
    Cancel(commands::attach::JobFlags),
    /// List this account's jobs, or those that the targets have receipts of
    #[command(after_help = examples::JOBS)]
    Jobs(commands::jobs::Jobs),
    /// Place, install or remove the shim
    #[command(after_help = examples::PUSH)]
    Push(commands::push::Push),
    /// Show or end the background process that --persist starts
    #[command(after_help = examples::BROKER)]
    Broker(commands::broker::BrokerFlags),
    /// Show which hosts the target flags choose
    #[command(after_help = examples::HOSTS)]
    Hosts(commands::hosts::Hosts),
    /// Summarise results that --json saved
    #[command(after_help = examples::REPORT)]
    Report(commands::report::ReportCommand),
    /// Check each target step by step, and say how to mend what fails
    #[command(after_help = examples::DOCTOR)]
    Doctor(commands::doctor::Doctor),
    /// Run untrusted code in a locked-down container, and print the evidence
    #[command(after_help = examples::SANDBOX)]
    Sandbox(commands::sandbox::SandboxCommand),
    /// Run an untrusted program within limits, with SafeRun's flags and exit codes
    Saferun(commands::saferun::Saferun),
    /// Print a completion script for a shell
    #[command(after_help = examples::COMPLETIONS)]
    Completions(commands::generate::Completions),
    /// Write the man pages
    #[command(after_help = examples::MAN)]
    Man(commands::generate::Man),
}

/// Runs the program, with this process's arguments.
pub fn main() -> ExitCode {
    if let Some(served) = commands::broker::serve_if_asked() {
        return served.unwrap_or_else(console::announce).into();
    }
    let command_line = commands::ssh::command_line();
    if let Some(harness) = commands::saferun::Saferun::invoked(&command_line) {
        return harness.run().into();
    }
    let is_ssh = commands::ssh::is_invoked(&command_line);
    let cli = match Cli::try_parse_from(command_line) {
        Ok(cli) => cli,
        // A tool would take any other code for that of its remote command.
        Err(error) if error.use_stderr() && is_ssh => {
            _ = error.print();
            return commands::ssh::FAILED.into();
        }
        Err(error) => error.exit(),
    };
    let trace = trace::Trace::start(cli.verbose);
    let code = match cli.command {
        Command::Run(command) => command.run(),
        Command::Batch(command) => command.run(),
        Command::Ssh(command) => Ok(command.run()),
        Command::Put(command) => command.run(),
        Command::Sync(command) => command.run(),
        Command::Get(command) => command.run(),
        Command::Attach(job) => job.run(commands::attach::Purpose::Attach),
        Command::Cancel(job) => job.run(commands::attach::Purpose::Cancel),
        Command::Jobs(command) => command.run(),
        Command::Push(command) => command.run(),
        Command::Broker(command) => command.run(),
        Command::Hosts(command) => command.run(),
        Command::Report(command) => command.run(),
        Command::Doctor(command) => command.run(),
        Command::Sandbox(command) => command.run(),
        Command::Saferun(harness) => Ok(harness.run()),
        Command::Completions(command) => command.run(Cli::command()),
        Command::Man(command) => command.run(Cli::command()),
    };
    if let Some(trace) = trace {
        trace.finish();
    }
    code.unwrap_or_else(console::announce).into()
}

#[test]
fn the_flags_are_consistent() {
    Cli::command().debug_assert();
}

#[test]
fn every_subcommand_ends_its_help_with_examples_that_parse() {
    let mut cli = Cli::command();
    cli.build();
    for command in cli
        .get_subcommands_mut()
        .filter(|it| it.get_name() != "help")
    {
        let help = command.render_long_help().to_string();
        let (_, examples) = help.rsplit_once("Examples:\n").expect(&help);
        for example in examples.trim().lines() {
            let mut words = shlex::split(example).unwrap();
            words.retain(|word| !word.starts_with(['<', '>']));
            assert_eq!(words[1], command.get_name());
            Cli::try_parse_from(words).map(drop).expect(example);
        }
    }
}
