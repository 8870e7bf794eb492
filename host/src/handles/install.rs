//! Placing, installing and removing the shim ahead of any command.

use std::time::Duration;

use super::{Command, Host};
use crate::driver::InputSource;
use crate::launch::CACHE_FOLDERS;
use crate::request::{Identity, Timeout};

/// Where [`Host::install`] puts the shim. The name holds the protocol's version, so that
/// controllers of two versions can share a fleet.
pub const INSTALLED_SHIM: &str = "/usr/local/libexec/bsup-3";
const _: () = assert!(bsup::VERSION == 3);

const INSTALL: &str = r#"set -e; umask 022; folder=${1%/*}; mkdir -p "$folder"
while :; do
  if [ -n "$(find "$folder/." -prune \( ! -user 0 -o -perm -020 -o -perm -002 \))" ]; then
    echo "${folder:-/} can be changed by accounts other than root, who could replace the shim; mend that first" >&2
    exit 1
  fi
  [ -n "$folder" ] || break; folder=${folder%/*}
done
trap 'rm -f "$1.$$"' EXIT; trap 'exit 1' TERM
cat >"$1.$$"; chmod 755 "$1.$$"; "$1.$$" --version >/dev/null; sync "$1.$$" 2>/dev/null || sync
mv -f "$1.$$" "$1"
if [ -n "${DOAS_USER-}" ]; then printf 'permit nopass %s cmd %s args\n' "$DOAS_USER" "$1"
else printf '%s ALL=(ALL) NOPASSWD: %s ""\n' "${SUDO_USER:-USER}" "$1"; fi"#;

/// Removes only files with our names, and folders only once they are empty, so that a link which
/// another account has planted can't turn root against anything else.
const UNINSTALL: &str = r#"installed=${1%-*}; status=0
sweep() { if [ -d "$1" ] && [ -w "$1" ] && [ ! -h "$1" ]; then rm -f "$1"/bsup-shim-* && rmdir "$1" 2>/dev/null; fi; }
sweep "$HOME/.cache/bsup"
if [ "$(id -u)" = 0 ]; then
  login=${SUDO_USER:-${DOAS_USER-}}
  { getent passwd ${login:+"$login"}; getent passwd; cat /etc/passwd; } 2>/dev/null | cut -d: -f6 |
    while read -r home; do sweep "$home/.cache/bsup"; done
fi
for prefix in $2; do for folder in "$prefix"[0-9]*; do sweep "$folder"; done; done
for file in "$installed"-[0-9]*; do
  rm -f "$file" 2>/dev/null || { echo "$file is still installed; do it as root" >&2; status=1; }
done
exit $status"#;

impl Host {
    /// A command, run as root, that copies the shim to [`INSTALLED_SHIM`] for use with
    /// [`shim_path`](Self::shim_path). Its stdout is the line of sudoers, or of doas.conf,
    /// that allows it.
    pub fn install(&self) -> Command {
        let mut command = self.script(INSTALL);
        command.identity(Identity::Root).input = Some(InputSource::Shim);
        command
    }

    /// A command that removes its identity's cached shims. As root it removes every account's,
    /// and the installed ones too.
    pub fn uninstall(&self) -> Command {
        self.script(UNINSTALL)
    }

    fn script(&self, text: &str) -> Command {
        let mut command = self.command("/bin/sh", Timeout::after(Duration::from_secs(60)));
        command
            .args(["-c", text, "sh", INSTALLED_SHIM, CACHE_FOLDERS])
            .env_inherit();
        command
    }
}
