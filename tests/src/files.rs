//! The world's file system: the machine's, read-only, under folders of its own.

use std::ffi::CString;
use std::fs::{self, Permissions};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, StatVfsMountFlags};
use rustix::mount::{MountFlags, mount, mount_bind_recursive, mount_remount};

use crate::Rig;
use crate::isolate::build_folder;

pub(crate) const PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin";

/// Folders that start empty, with their modes.
const EMPTY: [(&str, &str); 11] = [
    ("/dev/shm", "1777"),
    ("/etc", "755"),
    ("/home", "755"),
    ("/opt", "755"),
    ("/root", "700"),
    ("/run", "755"),
    ("/tmp", "1777"),
    ("/usr/local", "755"),
    ("/var/lib/sudo", "711"),
    ("/var/log", "755"),
    ("/var/tmp", "1777"),
];

/// What the world takes from the machine's `/etc`. The rest is its own, or absent.
const BORROWED: [&str; 9] = [
    "alternatives",
    "ld.so.cache",
    "ld.so.conf",
    "ld.so.conf.d",
    "os-release",
    "protocols",
    "security",
    "services",
    "ssl",
];

const PAM: &str = "auth required pam_unix.so nodelay\n\
                   account required pam_unix.so\n\
                   session required pam_permit.so\n";

const WRITTEN: [(&str, &str); 6] = [
    ("/etc/hosts", "127.0.0.1 localhost world\n::1 localhost\n"),
    (
        "/etc/nsswitch.conf",
        "passwd: files\ngroup: files\nshadow: files\nhosts: files\n",
    ),
    ("/etc/pam.d/other", PAM),
    (
        "/etc/passwd",
        "sshd:*:100:65534::/run/sshd:/bin/false\nnobody:*:65534:65534::/:/bin/false\n",
    ),
    ("/etc/group", "tty:x:5:\nnogroup:x:65534:\n"),
    ("/etc/ssh/ssh_config", ""),
];

pub(crate) fn lay_out(rig: &Rig) {
    rustix::process::umask(Mode::from_raw_mode(0o022));
    // Opened first, because the empty folders may hide them.
    let mut shown: Vec<(OwnedFd, PathBuf)> = Vec::new();
    let mut show = |source: &Path, at: &Path| {
        let opened = rustix::fs::open(source, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        let opened = opened.unwrap_or_else(|error| panic!("the test needs {source:?}: {error}"));
        shown.push((opened, at.into()));
    };
    for path in &rig.kept {
        show(path, path);
    }
    for program in ["rig"].into_iter().chain(rig.bsupctl.then_some("bsupctl")) {
        show(
            &build_folder().join(program),
            &Path::new("/usr/local/bin").join(program),
        );
    }
    let writable = rig.kept.len();
    let borrowed = BORROWED.map(|name| Path::new("/etc").join(name));
    for path in borrowed.iter().filter(|path| path.exists()) {
        show(path, path);
    }

    for (folder, mode) in EMPTY
        .iter()
        .filter(|(folder, _)| Path::new(folder).is_dir())
    {
        mount_tmpfs(
            Path::new(folder),
            MountFlags::empty(),
            &format!("mode={mode}"),
        );
    }
    for (index, (source, at)) in shown.iter().enumerate() {
        bind(
            Path::new(&format!("/proc/self/fd/{}", source.as_raw_fd())),
            at,
        );
        if index >= writable {
            make_read_only(at);
        }
    }
    make_read_only(Path::new("/"));

    for (path, text) in WRITTEN {
        write(Path::new(path), text.as_bytes(), 0o644);
    }
    fs::create_dir("/run/sshd").unwrap();
    for stub in if rig.real {
        &["subject"][..]
    } else {
        &["subject", "sudo", "ssh"]
    } {
        symlink("rig", Path::new("/usr/local/bin").join(stub)).unwrap();
    }
    std::env::set_current_dir("/tmp").unwrap();
}

pub(crate) fn mount_tmpfs(at: &Path, flags: MountFlags, options: &str) {
    let options = CString::new(options).unwrap();
    let mounted = mount("tmpfs", at, "tmpfs", flags, options.as_c_str());
    mounted.unwrap_or_else(|error| panic!("can't mount a tmpfs on {at:?}: {error}"));
}

/// Shows `source` at `at`, which is made if it is missing.
pub(crate) fn bind(source: &Path, at: &Path) {
    if source.is_dir() {
        fs::create_dir_all(at).unwrap();
    } else if !at.exists() {
        write(at, b"", 0o644);
    }
    let bound = mount_bind_recursive(source, at);
    bound.unwrap_or_else(|error| panic!("can't show {source:?} at {at:?}: {error}"));
}

fn make_read_only(path: &Path) {
    // A user namespace may not drop the restrictions that a mount came with.
    let restrictions = StatVfsMountFlags::NOSUID | StatVfsMountFlags::NODEV;
    let kept = rustix::fs::statvfs(path).unwrap().f_flag & restrictions;
    let kept = MountFlags::from_bits_retain(kept.bits() as u32);
    mount_remount(path, kept | MountFlags::BIND | MountFlags::RDONLY, "").unwrap();
}

/// Writes a file, and makes the folders above it.
pub(crate) fn write(path: &Path, content: &[u8], mode: u32) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap_or_else(|error| panic!("can't write {path:?}: {error}"));
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// Replaces the line that starts with `key`, or adds one.
pub(crate) fn set_line(path: &str, key: &str, rest: &str) {
    let old = fs::read_to_string(path).unwrap_or_default();
    let others: String = old
        .split_inclusive('\n')
        .filter(|line| !line.starts_with(key))
        .collect();
    fs::write(path, format!("{others}{key}{rest}\n")).unwrap();
}
