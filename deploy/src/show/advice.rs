//! The flag for each remedy that the library's messages suggest in plain words.

use bsup_host::{Failure, Remedy, Report};

fn flag(remedy: Remedy) -> Option<&'static str> {
    Some(match remedy {
        Remedy::SudoPassword => "--ask-sudo-password or --sudo-password-file",
        Remedy::LoginPassword => "--ask-password",
        Remedy::InstallShim => "bsupctl push --install",
        Remedy::InstalledShim => "--shim-path",
        Remedy::ShimFolder => "--shim-dir",
        Remedy::AutoTransport => "--transport auto",
        Remedy::InPlace => "put --in-place",
        Remedy::SendVariable => "--send-env",
        Remedy::OutputPolicy => "--head, --tail, --max-stdout or --max-stderr",
        Remedy::Recursive => "-r",
        Remedy::RunAsRoot => "--sudo",
        Remedy::SandboxUser => "--user",
        Remedy::ShellText => "-c",
        _ => return None,
    })
}

/// Adds flags to the messages of a report and its steps. Doing so again changes nothing.
pub fn advise(report: &mut Report) {
    report.error.iter_mut().for_each(name_flags);
    report.steps.iter_mut().for_each(advise);
}

fn name_flags(failure: &mut Failure) {
    // The library puts the job's name after these words, so the replacement reads as a whole command.
    let attach = format!("so {} ", Remedy::Attach);
    if let Some(start) = failure.message.rfind(&attach) {
        let words = start..start + attach.len();
        failure
            .message
            .replace_range(words, "so use bsupctl attach ");
    }
    for remedy in Vec::from_iter(failure.remedies()) {
        let (words, message) = (remedy.to_string(), &mut failure.message);
        // Use the last match: advice ends a message, and a target's quoted words may come before it.
        if let Some((flag, start)) = flag(remedy).zip(message.rfind(&words)) {
            let (end, addition) = (start + words.len(), format!(" ({flag})"));
            if !message[end..].starts_with(&addition) {
                message.insert_str(end, &addition);
            }
        }
    }
}

#[test]
fn each_remedy_is_given_its_flag_once() {
    let message = format!("h: no; {}, or {}", Remedy::RunAsRoot, Remedy::InPlace);
    let mut failure = Failure::new(bsup_host::ErrorKind::File, message);
    name_flags(&mut failure);
    name_flags(&mut failure);
    let expected = "h: no; do it as root (--sudo), or overwrite it in place (put --in-place)";
    assert_eq!(failure.message, expected);
}
