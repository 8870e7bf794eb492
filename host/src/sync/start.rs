//! Starting the copier. It is placed, checked and cached by the script that does so for a shim.

use bsup::{Cpu, Field};
use bytes::Bytes;

use crate::driver::OWNER_SCRIPT;
use crate::launch::{Shims, Token, names, placement};
use crate::report::Failure;
use crate::request::{Action, Encoded, START_VARIABLE};

/// The script's exit code if it can't find the owner's ids.
pub(super) const NO_OWNER: i32 = 4;

/// Spares placing the copier for a put whose file, `$2`, can't be the same as one of `$3` bytes.
/// The copier alone knows what `~/` stands for.
const HAS_SAME_LENGTH: &str = r#"case $2 in "~/"*) ;; *) [ -f "$2" ] && (set -f; set -- "$3" $(unset BLOCK_SIZE LS_BLOCK_SIZE; LC_ALL=C ls -ldn -- "$2"); [ "$1" = "$6" ]) || exit 0;; esac; "#;

/// Drops what the controller has sent ahead for a copier that turns out to be missing: a line with a
/// length, and that many bytes.
const SKIP: &str =
    r#"_k=; skip() { [ -n "$_k" ] || { read -r _k && head -c "$_k" >/dev/null; }; }; "#;

/// How the script that places a program asks for it.
const NEED: &str = "echo ${_m}need";

/// The variables that the command of a tree's copy needs on one host.
pub(crate) fn start_variables(action: &Action, shims: &Shims) -> Result<Encoded, Failure> {
    let mut variables = Encoded::default();
    let mut set = |name: &str, value: &str| {
        variables.push(
            Field::Variable,
            &[name.as_ref(), "=".as_ref(), value.as_ref()],
        )
    };
    // A folder that can't be used is not worth a message if the next one can.
    let mut script = String::from("exec 2>/dev/null; ");
    if let Action::Sync(sync) = action
        && let Some(owner) = &sync.owner
    {
        set("BSUP_OWNER", owner)?;
        set("BSUP_FIND", OWNER_SCRIPT)?;
        script += &format!(r#"/bin/sh -c "$BSUP_FIND" sh "$BSUP_OWNER" || exit {NO_OWNER}; "#);
    }
    if let Action::Put(_) = action {
        script += HAS_SAME_LENGTH;
    }
    let placement = placement(&Token::new(), &shims.copiers());
    script += SKIP;
    script += &placement.replace(NEED, &format!("skip && {NEED}"));
    set(START_VARIABLE, &script)?;
    Ok(variables)
}

/// The copier for the CPU that the script names, unless there is no such CPU.
pub(super) fn copier_for(name: &str, shims: &Shims) -> Option<Result<Bytes, Failure>> {
    let cpu = Cpu::ALL.iter().find(|&&cpu| names(cpu).ours == name)?;
    Some(shims.copiers().image(*cpu))
}
