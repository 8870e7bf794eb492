//! Running a file of this machine on a target, without leaving it there.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytes::Bytes;

use super::Command;
use crate::driver::InputSource;
use crate::report::Failure;
use crate::request::{Action, Word, invalid};

const MAX_MIB: u64 = 256;
const BLOCK: usize = 64 * 1024;

/// A script or program that travels ahead of its command's input. Clones share the content.
///
/// On the target it is a file with no name. A script is handed to the interpreter on its `#!` line,
/// or else to `/bin/sh`, so it runs even where every folder is `noexec`. The target needs `mktemp`
/// and the `dd` of coreutils or BusyBox.
///
/// ```
/// # use bsup_host::{Host, Script, Timeout};
/// # let file = tempfile::NamedTempFile::new()?;
/// # let path = file.path();
/// std::fs::write(path, "#!/bin/sh\necho $1; cat")?;
/// let mut command = Host::local().command(path, Timeout::NONE);
/// command.arg("hello").input("world");
/// assert_eq!(Script::read(path)?.run_by(command).run()?.stdout, b"hello\nworld");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Script {
    content: Bytes,
    /// It is empty for a program that the kernel runs.
    interpreter: Vec<OsString>,
    /// Shell text that receives the content, and then becomes the script.
    receiver: String,
}

impl Script {
    /// Reads the file, which may hold up to 256 MiB.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Failure> {
        let (path, mut content) = (path.as_ref(), Vec::new());
        let refusal = |why: &str| invalid(format!("{}: {why}", path.display()));
        File::open(path)
            .and_then(|file| file.take((MAX_MIB << 20) + 1).read_to_end(&mut content))
            .map_err(|error| refusal(&format!("can't read it: {error}")))?;
        let interpreter = interpreter_of(&content).map_err(refusal)?;
        let name = path.file_name().unwrap_or_default();
        Ok(Self {
            receiver: receiver(name, &content, interpreter.is_empty()),
            content: content.into(),
            interpreter,
        })
    }

    /// Has `command` run this in place of its program, with the same arguments and input. Set those
    /// first. The result can be run once, unless its input is bytes.
    pub fn run_by(&self, mut command: Command) -> Command {
        let Action::Execute(program) = &mut command.request.action else {
            command.misfit = Some("a script");
            return command;
        };
        let shell = ["/bin/sh", "-c", &self.receiver, "sh"].map(Word::new);
        let interpreter = [0, 1].map(|index| self.interpreter.get(index).map(Word::new));
        let words = shell
            .into_iter()
            .chain(interpreter.map(Option::unwrap_or_default));
        program.argv.splice(..program.argv.len().min(1), words);
        let input = command
            .input
            .take()
            .unwrap_or(InputSource::Bytes(Bytes::new()));
        command.input = Some(input.after(self.content.clone()));
        command
    }
}

/// The words that the kernel would put before the file's path.
fn interpreter_of(content: &[u8]) -> Result<Vec<OsString>, &'static str> {
    let line = content
        .split(|&byte| byte == b'\n')
        .next()
        .unwrap_or_default();
    if content.len() as u64 > MAX_MIB << 20 {
        return Err("it is larger than 256 MiB; put it on the target, and run it there");
    } else if content.starts_with(b"\x7fELF") {
        return Ok(Vec::new());
    } else if content.trim_ascii().is_empty() {
        return Err("it is empty");
    } else if line.starts_with("\u{feff}".as_bytes()) || line.contains(&0) {
        return Err(
            "it is neither a Linux program nor plain text; save it as UTF-8, with no byte-order mark",
        );
    } else if line.ends_with(b"\r") {
        return Err("its lines end in CR LF, which would break it; save it with LF");
    }
    let line = line.strip_prefix(b"#!").unwrap_or_default().trim_ascii();
    let words = line
        .splitn(2, u8::is_ascii_whitespace)
        .map(<[u8]>::trim_ascii);
    Ok(match line.is_empty() {
        true => vec!["/bin/sh".into()],
        false => words.map(|word| OsStr::from_bytes(word).into()).collect(),
    })
}

/// Its first two arguments are the interpreter and its option, each of which may be empty.
///
/// The file loses its name before it gets any content, and `dd` takes exactly that content from the
/// input. The comment puts the script's name and hash into receipts and audit lines.
fn receiver(name: &OsStr, content: &[u8], is_program: bool) -> String {
    let hash = crate::request::shortened({
        let mut hash = hmac_sha256::Hash::new();
        hash.update(content);
        hash
    });
    let hash = u128::from_be_bytes(hash);
    let (blocks, rest) = ((content.len() - 1) / BLOCK, (content.len() - 1) % BLOCK + 1);
    let copy = |size, count| format!("dd bs={size} count={count} iflag=fullblock");
    let copy = match blocks {
        0 => copy(rest, 1),
        _ => format!("{} && {}", copy(BLOCK, blocks), copy(rest, 1)),
    };
    let (is_usable, lack) = match is_program {
        true => (
            "chmod 700 $bsup_path && [ -x $bsup_path ]",
            " that allows programs",
        ),
        false => (":", ""),
    };
    format!(
        r#"# script {name:?} {hash:032x}
bsup_path=/proc/$$/fd/7 bsup_interpreter=$1 bsup_option=$2; shift 2
for bsup_folder in "${{TMPDIR:-/tmp}}" /tmp /var/tmp /dev/shm "${{HOME:-/tmp}}"; do
  bsup_file=$(mktemp "$bsup_folder/bsup.XXXXXX" 2>/dev/null) || continue
  exec 7<"$bsup_file"; rm -f "$bsup_file"
  {is_usable} || continue
  bsup_error=$({{ {copy}; }} 2>&1 >$bsup_path) || {{ echo "bsup: can't receive the script: $bsup_error" >&2; exit 126; }}
  exec ${{bsup_interpreter:+"$bsup_interpreter"}} ${{bsup_option:+"$bsup_option"}} $bsup_path "$@"
done
echo "bsup: there is no writable folder{lack} for the script; set TMPDIR to one" >&2; exit 126"#
    )
}

impl std::fmt::Debug for Script {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Script")
            .field("interpreter", &self.interpreter)
            .finish_non_exhaustive()
    }
}
