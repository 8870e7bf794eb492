//! What differs between CPUs: the entry point, a system call, and `clone` onto a new stack.

use core::arch::{asm, naked_asm};

use bsup::Cpu;
use linux_raw_sys::general::__NR_clone;

use super::runtime::start;

/// What a cloned child runs on its new stack.
pub type Entry = unsafe extern "C" fn(*const ()) -> !;

macro_rules! cpu {
    (
        $arch:literal, $cpu:ident,
        start: $start:literal,
        call: $call:literal, number: $number:tt, result: $result:tt,
        arguments: [$a:tt, $b:tt, $c:tt, $d:tt, $e:tt], clobbers: [$($clobber:tt),*],
        child: $child:literal, saved: [$entry:tt, $data:tt],
    ) => {
        #[cfg(target_arch = $arch)]
        mod this {
            use super::*;

            pub const CPU: Cpu = Cpu::$cpu;

            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            // SAFETY: the kernel enters here, and `start` gets the stack pointer that it set.
            unsafe extern "C" fn _start() -> ! {
                naked_asm!($start, start = sym start)
            }

            /// # Safety
            /// The call must be sound with these arguments.
            pub unsafe fn syscall(number: u32, [a, b, c, d, e]: [usize; 5]) -> isize {
                let result;
                // SAFETY: this is the kernel's calling convention, and the caller vouches for the call.
                unsafe {
                    asm!($call, in($number) number as usize, lateout($result) result,
                        in($a) a, in($b) b, in($c) c, in($d) d, in($e) e,
                        $(lateout($clobber) _,)* options(nostack));
                }
                result
            }

            /// Starts a child that calls `entry(data)` on `stack`.
            ///
            /// # Safety
            /// `stack` is the aligned top of memory that only the child uses, and calling `entry`
            /// must be sound for as long as the child runs.
            pub unsafe fn clone(flags: usize, stack: usize, entry: Entry, data: *const ()) -> isize {
                let result;
                // SAFETY: the parent sees a plain system call, and the child never leaves the block.
                unsafe {
                    asm!($call, $child, "2:", in($number) __NR_clone as usize, lateout($result) result,
                        in($a) flags, in($b) stack, in($c) 0, in($d) 0, in($e) 0,
                        in($entry) entry, in($data) data, $(lateout($clobber) _,)* options(nostack));
                }
                result
            }
        }
    };
}

cpu! {
    "x86_64", X86_64,
    start: "mov rdi, rsp; and rsp, -16; call {start}",
    call: "syscall", number: "rax", result: "rax",
    arguments: ["rdi", "rsi", "rdx", "r10", "r8"], clobbers: ["rcx", "r11"],
    child: "test rax, rax; jnz 2f; mov rdi, r13; call r12", saved: ["r12", "r13"],
}

cpu! {
    "aarch64", Aarch64,
    start: "mov x0, sp; bl {start}",
    call: "svc 0", number: "x8", result: "x0",
    arguments: ["x0", "x1", "x2", "x3", "x4"], clobbers: [],
    child: "cbnz x0, 2f; mov x0, x10; blr x9", saved: ["x9", "x10"],
}

cpu! {
    "arm", Armv7,
    start: "mov r0, sp; bl {start}",
    // The number goes in r7, which in Thumb code is the frame pointer and can't be an operand.
    call: "mov lr, r7; mov r7, r12; svc 0; mov r7, lr", number: "r12", result: "r0",
    arguments: ["r0", "r1", "r2", "r3", "r4"], clobbers: ["lr"],
    child: "cmp r0, #0; bne 2f; mov r0, r8; blx r5", saved: ["r5", "r8"],
}

cpu! {
    "riscv64", Riscv64,
    start: "mv a0, sp; call {start}",
    call: "ecall", number: "a7", result: "a0",
    arguments: ["a0", "a1", "a2", "a3", "a4"], clobbers: [],
    child: "bnez a0, 2f; mv a0, t1; jalr t0", saved: ["t0", "t1"],
}

pub use this::{CPU, clone, syscall};
