//! Asking a supervisor before each new process, by seccomp's user notification (Linux 5.5).

use linux_raw_sys::general as linux;
use linux_raw_sys::ptrace::{
    SECCOMP_FILTER_FLAG_NEW_LISTENER, SECCOMP_FILTER_FLAG_SPEC_ALLOW,
    SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO,
    SECCOMP_RET_USER_NOTIF, SECCOMP_SET_MODE_FILTER, SECCOMP_USER_NOTIF_FLAG_CONTINUE,
    seccomp_notif, seccomp_notif_resp, sock_filter, sock_fprog,
};
use rustix::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use rustix::io::{Errno, Result};
use rustix::ioctl::opcode::read_write;

use super::arch::{AUDIT_ARCH, COMPAT, Compat};
use super::{opened, syscall};

/// A number that no system call has, and that can't be mistaken for an x32 one.
const ABSENT: u32 = 0x3fff_ffff;

#[cfg(any(target_arch = "x86_64", target_arch = "arm"))]
const FORKS: [u32; 2] = [linux::__NR_fork, linux::__NR_vfork];
#[cfg(not(any(target_arch = "x86_64", target_arch = "arm")))]
const FORKS: [u32; 2] = [ABSENT; 2];

const fn instruction(code: u16, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code, jt, jf, k }
}

/// The filter for one system call convention. It skips itself under any other.
const fn section(abi: Compat, sigaction: u32) -> [sock_filter; 16] {
    const LOAD: u16 = 0x20;
    const AND: u16 = 0x54;
    const IF_EQUAL: u16 = 0x15;
    const IF_ANY_BIT: u16 = 0x45;
    const RETURN: u16 = 0x06;
    // Offsets in seccomp_data. Every supported CPU is little-endian.
    const NUMBER: u32 = 0;
    const ARCH: u32 = 4;
    const FIRST_ARGUMENT: u32 = 16;
    const X32_BIT: u32 = 0x4000_0000;
    [
        instruction(LOAD, ARCH, 0, 0),
        instruction(IF_EQUAL, abi.audit_arch, 0, 14),
        instruction(LOAD, NUMBER, 0, 0),
        instruction(AND, !X32_BIT, 0, 0),
        instruction(IF_EQUAL, abi.fork, 8, 0),
        instruction(IF_EQUAL, abi.vfork, 7, 0),
        // A filter can't see clone3's flags. C libraries fall back to clone.
        instruction(IF_EQUAL, linux::__NR_clone3, 8, 0),
        instruction(IF_EQUAL, sigaction, 0, 2),
        instruction(LOAD, FIRST_ARGUMENT, 0, 0),
        instruction(IF_EQUAL, linux::SIGCHLD, 3, 4),
        instruction(IF_EQUAL, abi.clone, 0, 3),
        instruction(LOAD, FIRST_ARGUMENT, 0, 0),
        instruction(IF_ANY_BIT, linux::CLONE_THREAD, 1, 0),
        instruction(RETURN, SECCOMP_RET_USER_NOTIF, 0, 0),
        instruction(RETURN, SECCOMP_RET_ALLOW, 0, 0),
        NO_SUCH_CALL,
    ]
}

const NO_SUCH_CALL: sock_filter =
    instruction(0x06, SECCOMP_RET_ERRNO | linux_raw_sys::errno::ENOSYS, 0, 0);

#[repr(C)]
struct Filter([[sock_filter; 16]; 2], sock_filter);

static FILTER: Filter = Filter(
    [
        section(
            Compat {
                audit_arch: AUDIT_ARCH,
                fork: FORKS[0],
                vfork: FORKS[1],
                clone: linux::__NR_clone,
            },
            linux::__NR_rt_sigaction,
        ),
        section(
            match COMPAT {
                Some(compat) => compat,
                None => Compat {
                    audit_arch: 0,
                    fork: ABSENT,
                    vfork: ABSENT,
                    clone: ABSENT,
                },
            },
            ABSENT,
        ),
    ],
    NO_SUCH_CALL,
);

/// Makes this process and its descendants wait for an answer before each fork.
pub fn intercept_forks() -> Result<OwnedFd> {
    let program = sock_fprog {
        len: (size_of::<Filter>() / size_of::<sock_filter>()) as u16,
        filter: (&raw const FILTER).cast_mut().cast(),
    };
    let install = |flag: u32| {
        let flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW | flag;
        let call = [
            SECCOMP_SET_MODE_FILTER as usize,
            flags as usize,
            &raw const program as usize,
        ];
        // SAFETY: the kernel reads the program, and returns a new descriptor.
        unsafe { syscall(linux::__NR_seccomp, call).map(|number| opened(number)) }
    };
    // From 5.19, a call that we have taken waits for its answer through any signal but a fatal one.
    let listener = install(SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(0))?;
    // Before 5.5 a listener can't let a call go on: the flag is invalid, not the id unknown.
    match answer(listener.as_fd(), Call::default(), true) {
        Err(Errno::NOENT) => Ok(listener),
        _ => Err(Errno::NOSYS),
    }
}

/// A system call that waits for its answer.
#[derive(Clone, Copy, Default)]
pub struct Call {
    id: u64,
    pub thread: u32,
    /// Otherwise it is about SIGCHLD's action.
    pub is_fork: bool,
    /// The address of the new action, or 0 if the call only asks for the old one.
    pub action: u64,
}

/// # Safety
/// `argument` must point to what `request` reads or writes.
unsafe fn ioctl(listener: BorrowedFd, request: u32, argument: usize) -> Result<()> {
    let call = [listener.as_raw_fd() as usize, request as usize, argument];
    // SAFETY: the caller vouches for it.
    unsafe { syscall(linux::__NR_ioctl, call) }.map(drop)
}

/// Whether the call still waits, so that its thread's id has not been reused.
pub fn is_waiting(listener: BorrowedFd, call: Call) -> bool {
    // The direction is wrong, and the only one that every kernel takes.
    let request = rustix::ioctl::opcode::read::<u64>(b'!', 2);
    // SAFETY: the kernel reads one id.
    unsafe { ioctl(listener, request, &raw const call.id as usize) }.is_ok()
}

/// Takes the next question. Call it only when the listener is readable.
pub fn next_call(listener: BorrowedFd) -> Result<Call> {
    let mut question = [0u64; size_of::<seccomp_notif>() / 8];
    let request = read_write::<seccomp_notif>(b'!', 0);
    // SAFETY: the kernel writes one seccomp_notif, whose first field is the id.
    unsafe { ioctl(listener, request, &raw mut question as usize) }?;
    let [id, thread, number, _, _, action, ..] = question;
    Ok(Call {
        id,
        thread: thread as u32,
        is_fork: number as u32 != linux::__NR_rt_sigaction,
        action,
    })
}

/// Lets the call go on, or fails it with `EAGAIN`.
pub fn answer(listener: BorrowedFd, call: Call, allow: bool) -> Result<()> {
    let (error, flags) = match allow {
        true => (0, SECCOMP_USER_NOTIF_FLAG_CONTINUE),
        false => (-Errno::AGAIN.raw_os_error(), 0),
    };
    let answer = seccomp_notif_resp {
        id: call.id,
        val: 0,
        error,
        flags,
    };
    let request = read_write::<seccomp_notif_resp>(b'!', 1);
    // SAFETY: the kernel reads one seccomp_notif_resp.
    unsafe { ioctl(listener, request, &raw const answer as usize) }
}
