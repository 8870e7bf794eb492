//! A stub of sudo. It knows the three rules of `bsup_tests::Sudo`.

use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;

use crate::fail;
use crate::login::Login;

/// `sudo [-n] [-S] [-H] [-k] [-p PROMPT] [-u ACCOUNT] [--] PROGRAM [ARGUMENT...]`
pub fn main(arguments: &[OsString]) {
    let (mut prompt, mut target, mut may_ask) = ("Password: ", "root", false);
    let mut words = arguments.iter().peekable();
    while let Some(option) = words.next_if(|word| word.as_encoded_bytes().starts_with(b"-")) {
        match option.to_str().unwrap() {
            "-n" | "-H" | "-k" => {}
            "-S" => may_ask = true,
            "-p" => prompt = words.next().unwrap().to_str().unwrap(),
            "-u" => target = words.next().unwrap().to_str().unwrap(),
            "--" => break,
            other => fail(1, &format!("sudo: the stub has no option {other}")),
        }
    }
    let command: Vec<_> = words.cloned().collect();
    let caller = Login::current();
    let Some(target) = Login::find(target.trim_start_matches('#')) else {
        fail(1, &format!("sudo: unknown user {target}"));
    };
    let rule = entry("/etc/sudoers", &format!("{} ", caller.name)).unwrap_or_default();
    if !rule.contains("NOPASSWD:") && caller.name != target.name {
        if !may_ask {
            fail(1, "sudo: a password is required");
        }
        authenticate(&caller, prompt);
    }
    if !rule.ends_with(" ALL") {
        let line = command.join(" ".as_ref());
        fail(
            1,
            &format!(
                "Sorry, user {} is not allowed to execute '{}' as {}.",
                caller.name,
                line.display(),
                target.name
            ),
        );
    }
    let error = target
        .command()
        .env("SUDO_USER", &caller.name)
        .args(command)
        .exec();
    fail(1, &format!("sudo: {error}"));
}

fn entry(file: &str, start: &str) -> Option<String> {
    let text = fs::read_to_string(file).unwrap();
    text.lines()
        .find_map(|line| Some(line.strip_prefix(start)?.to_owned()))
}

fn authenticate(caller: &Login, prompt: &str) {
    let shadow = entry("/etc/shadow", &format!("{}:", caller.name)).unwrap();
    let password = shadow.split(':').next().unwrap();
    let mut wrong = 0;
    while wrong < 3 {
        eprint!("{}", prompt.replace("%%", "%"));
        match read_line() {
            Some(line) if line == password.as_bytes() => return,
            Some(_) => eprintln!("Sorry, try again."),
            None => break,
        }
        wrong += 1;
    }
    let verdict = format!("sudo : {wrong} incorrect password attempts");
    let log = fs::File::options()
        .create(true)
        .append(true)
        .open("/var/log/sudo");
    writeln!(log.unwrap(), "{verdict}").unwrap();
    fail(1, &verdict);
}

/// Reads a byte at a time, as sudo does, to leave the rest for the command.
fn read_line() -> Option<Vec<u8>> {
    let (mut line, mut byte) = (Vec::new(), [0]);
    loop {
        match rustix::io::read(std::io::stdin(), &mut byte) {
            Ok(1) if byte == *b"\n" => return Some(line),
            Ok(1) => line.extend(byte),
            _ => return None,
        }
    }
}
