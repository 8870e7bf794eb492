//! Reading what the kernel says of a container, in files that its shim has read. It does no I/O.

use std::path::Path;

use super::command_line::{CODE, Mount};
use super::limits::TMP_BYTES;

/// What runtimes mount by themselves in any container. Rootless ones mount each device.
const USUAL_MOUNTS: &str = "/ /tmp /dev /dev/pts /dev/mqueue /dev/shm /dev/full /dev/null \
    /dev/random /dev/tty /dev/urandom /dev/zero /etc/group /etc/hostname /etc/hosts /etc/localtime \
    /etc/passwd /etc/resolv.conf /run/.containerenv";

/// Folders below which any mount is expected. Runtimes hide parts of the kernel's with more mounts.
const USUAL_TREES: [&str; 3] = ["/proc", "/sys", CODE];

/// The files that runtimes write for a container, by their names on the target.
const GENERATED_FILES: [&str; 4] = ["hostname", "hosts", "resolv.conf", ".containerenv"];

pub(super) struct MountPoint {
    path: String,
    /// What is mounted, as a path within its own file system.
    root: String,
    is_read_only: bool,
    is_whole_tmpfs: bool,
    has_size_of_our_tmp: bool,
}

/// Parses `/proc/self/mountinfo`.
pub(super) fn mounts(text: &str) -> Vec<MountPoint> {
    let unescaped = |path: &str| {
        let escapes = [
            (r"\040", " "),
            (r"\011", "\t"),
            (r"\012", "\n"),
            (r"\134", r"\"),
        ];
        let unescape = |path: String, (escape, text): (&str, &str)| path.replace(escape, text);
        escapes.into_iter().fold(path.into(), unescape)
    };
    let our_size = format!("size={}k", TMP_BYTES >> 10);
    let parse = |line: &str| {
        let (mount, file_system) = line.split_once(" - ")?;
        let mut fields = mount.split(' ').skip(3);
        let (root, path, options) = (fields.next()?, fields.next()?, fields.next()?);
        let mut own_options = file_system.rsplit(' ').next()?.split(',');
        Some(MountPoint {
            path: unescaped(path),
            root: unescaped(root),
            is_read_only: options.split(',').next() == Some("ro"),
            is_whole_tmpfs: root == "/" && file_system.starts_with("tmpfs "),
            has_size_of_our_tmp: own_options.any(|option| option == our_size),
        })
    };
    text.lines().filter_map(parse).collect()
}

/// A mount below the code that can be written. Before Docker 25, read-only is not recursive.
pub(super) fn writable_code(mounts: &[MountPoint]) -> Option<&str> {
    let mut in_code = mounts
        .iter()
        .filter(|it| Path::new(&it.path).starts_with(CODE));
    Some(&in_code.find(|mount| !mount.is_read_only)?.path)
}

/// A mount that is neither usual nor one of `asked`.
pub(super) fn unasked_mount<'a>(mounts: &'a [MountPoint], asked: &[Mount]) -> Option<&'a str> {
    let is_in_expected_place = |mount: &MountPoint| {
        let path = Path::new(&mount.path);
        let asked = asked.iter().map(|mount| mount.destination.as_str());
        let mut places = USUAL_MOUNTS.split(' ').chain(asked);
        places.any(|place| path == Path::new(place))
            || USUAL_TREES.iter().any(|tree| path.starts_with(tree))
    };
    // A link in the image moves a mount, as one at `/etc/resolv.conf` often does.
    let has_expected_content = |mount: &MountPoint| {
        let sources = asked.iter().filter_map(|mount| mount.source.as_deref());
        let mut files = GENERATED_FILES
            .into_iter()
            .chain(sources.filter(|it| !it.ends_with("/.")));
        let name = Path::new(&mount.root).file_name();
        let may_cover_volume = mount.is_read_only && asked.iter().any(|it| it.source.is_none());
        (mount.is_whole_tmpfs && (may_cover_volume || mount.has_size_of_our_tmp))
            || files.any(|file| Path::new(file).file_name() == name)
    };
    let is_unasked = |it: &&MountPoint| !is_in_expected_place(it) && !has_expected_content(it);
    Some(&mounts.iter().find(is_unasked)?.path)
}

/// What `id` is outside the container, by its `uid_map` or `gid_map`.
pub(super) fn outer_id(id: u32, map: &str) -> Option<u32> {
    map.lines().find_map(|line| {
        let mut numbers = line.split_whitespace().map(|it| it.parse::<u32>().ok());
        let (inner, outer, count) = (numbers.next()??, numbers.next()??, numbers.next()??);
        outer.checked_add(id.checked_sub(inner).filter(|&offset| offset < count)?)
    })
}

/// Whether a memory cgroup's counters show a kill.
pub(super) fn killed_for_memory(counters: &str) -> Option<bool> {
    let count = counters
        .lines()
        .find_map(|line| line.strip_prefix("oom_kill "))?;
    Some(count != "0")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writable_mount_matters_only_below_the_code() {
        let text = "1 0 8:1 /x /code ro,relatime - ext4 a rw\n2 0 0:2 / /codex rw - tmpfs b rw\n";
        assert_eq!(writable_code(&mounts(text)), None);
        let text = format!("{text}3 1 0:3 / /code/my\\040out rw,nosuid shared:1 - tmpfs c rw\n");
        assert_eq!(writable_code(&mounts(&text)), Some("/code/my out"));
    }

    #[test]
    fn a_mount_that_nobody_asked_for_is_found() {
        let asked = [Mount {
            source: None,
            destination: "/data/".into(),
        }];
        let text = "1 0 0:1 / / ro - overlay a rw\n\
                    2 1 0:2 /null /proc/keys rw - tmpfs b rw\n\
                    3 1 0:3 / /srv/linked-data ro - tmpfs c rw\n\
                    4 1 8:1 /id/resolv.conf /run/stub.conf ro - ext4 d rw\n";
        assert_eq!(unasked_mount(&mounts(text), &asked), None);
        let text = format!("{text}5 1 0:4 /id/secrets /run/secrets ro - tmpfs e rw\n");
        assert_eq!(unasked_mount(&mounts(&text), &asked), Some("/run/secrets"));
    }

    #[test]
    fn a_rootless_containers_user_is_another_on_the_target() {
        let map = "         0       1000          1\n         1     100000      65536\n";
        assert_eq!(outer_id(1000, map), Some(100_999));
        assert_eq!(outer_id(70_000, map), None);
    }
}
