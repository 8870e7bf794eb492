//! System calls that are missing or refused, by a seccomp filter over both ends.

use std::fs;
use std::os::unix::fs::MetadataExt;

use bsup_host::{Host, Limit, Timeout};
use bsup_tests::{Rig, wait_until};
use libc::{EINVAL, ENOSYS, EOPNOTSUPP, EPERM, c_long};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use crate::{assert_stops, assert_supervises, assert_turned_down, report_of, sh};

/// Calls that fail with one error number.
struct Lack {
    calls: Vec<c_long>,
    /// With no rule, a call always fails.
    rules: Vec<SeccompRule>,
    errno: i32,
}

fn lack(calls: impl IntoIterator<Item = c_long>, errno: i32) -> Lack {
    Lack {
        calls: calls.into_iter().collect(),
        rules: Vec::new(),
        errno,
    }
}

impl Lack {
    /// Fails only when the bits of `mask` in an argument are `value`.
    fn when(mut self, argument: u8, mask: u32, value: u32) -> Self {
        let masked = SeccompCmpOp::MaskedEq(mask.into());
        let test = SeccompCondition::new(argument, SeccompCmpArgLen::Dword, masked, value.into());
        self.rules = vec![SeccompRule::new(vec![test.unwrap()]).unwrap()];
        self
    }

    /// Binds this thread, and the threads and processes that it starts.
    fn apply(self) {
        let rules = self.calls.iter().map(|&call| (call, self.rules.clone()));
        let filter = SeccompFilter::new(
            rules.collect(),
            SeccompAction::Allow,
            SeccompAction::Errno(self.errno as u32),
            std::env::consts::ARCH.try_into().unwrap(),
        );
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
    }
}

fn on_a_kernel_with(lacks: impl IntoIterator<Item = Lack> + Send, test: impl FnOnce(&Host) + Send) {
    Rig::stub().run(|_| under(lacks, test));
}

fn under(lacks: impl IntoIterator<Item = Lack> + Send, test: impl FnOnce(&Host) + Send) {
    std::thread::scope(|scope| {
        scope.spawn(|| {
            lacks.into_iter().for_each(Lack::apply);
            let host = Host::local();
            test(&host);
            host.close();
        });
    });
}

/// Every call added since has a number from that of `pidfd_send_signal` up, on every CPU.
fn linux_4_18() -> [Lack; 1] {
    [lack(libc::SYS_pidfd_send_signal..512, ENOSYS)]
}

fn no_unnamed_files() -> Lack {
    let flag = libc::O_TMPFILE as u32;
    lack([libc::SYS_openat], EOPNOTSUPP).when(2, flag, flag)
}

#[test]
fn linux_4_18_supervises() {
    on_a_kernel_with(linux_4_18(), assert_supervises);
}

#[test]
fn a_container_that_forbids_new_calls_supervises() {
    let forbidden = lack(libc::SYS_pidfd_send_signal..512, EPERM);
    // With EPERM from clone3, this test's C library could start no thread.
    let lacks = [forbidden, lack([libc::SYS_clone3], ENOSYS)];
    on_a_kernel_with(lacks, assert_supervises);
}

#[test]
fn linux_4_18_passes_on_no_inherited_descriptor() {
    on_a_kernel_with(linux_4_18(), |_| {
        let leaky = Host::via(["sh", "-c", "exec \"$0\" 7</dev/null"]);
        assert_eq!(
            report_of(&sh(&leaky, "ls /proc/$$/fd")).stdout,
            b"0\n1\n2\n"
        );
        leaky.close();
    });
}

#[track_caller]
fn assert_limits_processes(host: &Host) {
    assert!(report_of(sh(host, "true | true").max_procs(3)).ok());
    let report = report_of(sh(host, "sleep 100 | sleep 100").max_procs(2));
    assert_eq!(
        (report.limit, report.survivors),
        (Some(Limit::Procs), Some(0)),
        "{report:?}"
    );
}

#[test]
fn linux_4_18_enforces_a_process_limit() {
    on_a_kernel_with(linux_4_18(), assert_limits_processes);
}

#[test]
fn a_process_limit_holds_with_no_priority_and_no_sight_of_other_limits() {
    // Only a call about another process fails, and its id has one of these bits.
    let others = (0..22).map(|bit| lack([libc::SYS_prlimit64], EPERM).when(0, 1 << bit, 1 << bit));
    let lacks = others.chain([lack([libc::SYS_sched_setattr], EPERM)]);
    on_a_kernel_with(lacks, assert_limits_processes);
}

#[test]
fn without_madvise_it_supervises() {
    on_a_kernel_with([lack([libc::SYS_madvise], ENOSYS)], assert_supervises);
}

#[test]
fn without_shared_memory_between_processes_it_supervises() {
    let flags = (libc::CLONE_VM | libc::CLONE_THREAD | libc::CLONE_VFORK) as u32;
    let lacks = [lack([libc::SYS_clone], EINVAL).when(0, flags, libc::CLONE_VM as u32)];
    on_a_kernel_with(lacks, |host| {
        let _ = assert_stops(host, "setsid sleep 100 & wait", &["sleep 100"]);
        let missing = report_of(&host.command("/no/such", Timeout::NONE));
        assert_eq!(missing.exit_code(), 127, "{missing:?}");
    });
}

#[test]
fn without_splice_output_is_whole() {
    on_a_kernel_with([lack([libc::SYS_splice], ENOSYS)], |host| {
        let report = report_of(&sh(host, "head -c 4000000 /dev/zero"));
        assert_eq!((report.stdout.len(), report.error), (4_000_000, None));
    });
}

#[test]
fn without_unnamed_files_a_put_is_still_all_or_nothing() {
    on_a_kernel_with([no_unnamed_files()], |host| {
        fs::create_dir("/tmp/to").unwrap();
        let files = || fs::read_dir("/tmp/to").unwrap().count();
        let put = || host.put("/tmp/to/file", Timeout::NONE);
        assert!(report_of(put().input("old").mode(0o640)).ok());
        assert_eq!(fs::metadata("/tmp/to/file").unwrap().mode() & 0o777, 0o640);

        let (never_ends, _writer) = std::io::pipe().unwrap();
        let mut cut_short = put().input_reader(never_ends).start();
        wait_until("the temporary file", || files() == 2);
        let entries = fs::read_dir("/tmp/to").unwrap().flatten();
        let mut modes = entries.map(|file| file.metadata().unwrap().mode() & 0o777);
        assert!(modes.any(|mode| mode == 0o600), "others can read the draft");
        cut_short.kill();
        cut_short.wait().unwrap_err();
        assert_eq!(files(), 1);
        assert_eq!(fs::read("/tmp/to/file").unwrap(), b"old");
    });
}

#[test]
fn without_unnamed_files_a_saved_output_is_still_all_or_nothing() {
    on_a_kernel_with([no_unnamed_files()], |host| {
        fs::create_dir("/tmp/to").unwrap();
        let files = || fs::read_dir("/tmp/to").unwrap().count();
        let mut cat = host.command("cat", Timeout::NONE);
        let mut cut_short = cat.save_as("/tmp/to/file").spawn();
        assert_eq!(files(), 1, "there is no temporary file");
        cut_short.kill();
        cut_short.wait().unwrap_err();
        assert_eq!(files(), 0);

        assert!(report_of(cat.input("whole")).ok());
        assert_eq!(
            (files(), fs::read("/tmp/to/file").unwrap()),
            (1, b"whole".into())
        );
    });
}

#[test]
#[ignore = "needs tests/run"]
fn where_memory_may_not_be_executed_the_local_shim_is_cached() {
    Rig::real().run(|world| {
        // The setting is only for this world's PID namespace.
        let forbidden = world.as_root(|| fs::write("/proc/sys/vm/memfd_noexec", "2"));
        forbidden.expect("this test needs Linux 6.3 or later");
        under([], assert_supervises);
        assert_eq!(
            fs::read_dir("/home/operator/.cache/bsup").unwrap().count(),
            1
        );
    });
}

/// Each of these has no other way, so nothing may run, and the message names what is missing.
macro_rules! required {
    ($($test:ident: $lack:expr, $cause:literal;)*) => {$(
        #[test]
        fn $test() {
            on_a_kernel_with([$lack], |host| assert_turned_down(host, |_| (), $cause));
        }
    )*};
}

required! {
    subreapers_are_required:
        lack([libc::SYS_prctl], EINVAL).when(0, u32::MAX, libc::PR_SET_CHILD_SUBREAPER as u32),
        "subreaper";
    // Only the shim's call, which has no flags.
    getrandom_is_required: lack([libc::SYS_getrandom], ENOSYS).when(2, u32::MAX, 0), "getrandom";
    memfd_create_is_required: lack([libc::SYS_memfd_create], ENOSYS), "memfd_create";
    signalfd_is_required: lack([libc::SYS_signalfd4], ENOSYS), "signalfd";
    statx_is_required: lack([libc::SYS_statx], ENOSYS), "statx";
    // The C library reads the clock without a system call, so only the shim notices.
    the_clock_is_required: lack([libc::SYS_clock_gettime], ENOSYS), "clock_gettime";
}
