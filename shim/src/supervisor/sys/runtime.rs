//! What a C library would supply: start-up, a panic handler and the memory functions.

use core::ffi::{CStr, c_char};

/// The strings of a null-terminated array that the kernel put on the first stack.
#[derive(Clone, Copy)]
pub struct Strings(*const *const c_char);

// SAFETY: nothing writes to the array or its strings.
unsafe impl Sync for Strings {}

impl Strings {
    /// The value of a variable, if these are the environment.
    pub fn value_of(mut self, name: &[u8]) -> Option<&'static CStr> {
        self.find_map(|variable| {
            let value = variable
                .to_bytes_with_nul()
                .strip_prefix(name)?
                .strip_prefix(b"=")?;
            CStr::from_bytes_until_nul(value).ok()
        })
    }
}

impl Iterator for Strings {
    type Item = &'static CStr;

    fn next(&mut self) -> Option<Self::Item> {
        // SAFETY: the cursor never passes the null, and nothing writes to the array or its strings.
        unsafe {
            let string = self
                .0
                .read()
                .as_ref()
                .map(|_| CStr::from_ptr(self.0.read()))?;
            self.0 = self.0.add(1);
            Some(string)
        }
    }
}

/// # Safety
/// `stack` is the stack pointer at the program's entry.
pub unsafe extern "C" fn start(stack: *const usize) -> ! {
    // SAFETY: the stack holds a count, that many arguments and a null, then the environment.
    let (arguments, environment) = unsafe { (stack.add(1), stack.add(stack.read() + 2)) };
    // SAFETY: nothing owns a descriptor yet.
    let closed = unsafe { super::descriptors::close_others() };
    crate::main(
        Strings(arguments.cast()),
        Strings(environment.cast()),
        closed,
    )
}

/// The other processes of the shim notice the exit and end the run.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    super::exit(101)
}

/// The precompiled `core` names this, though nothing unwinds.
#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() {}

// The loops below are volatile, or the compiler would turn each into a call to itself.

#[unsafe(no_mangle)]
unsafe extern "C" fn memcpy(to: *mut u8, from: *const u8, len: usize) -> *mut u8 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the caller passes two valid ranges, and the direction flag is clear.
    unsafe {
        core::arch::asm!("rep movsb", inout("rdi") to => _, inout("rsi") from => _,
            inout("rcx") len => _, options(nostack, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: the caller passes two valid ranges, and a packed word needs no alignment.
    unsafe {
        #[repr(C, packed)]
        struct Word(usize);
        let words = len / size_of::<Word>();
        for at in 0..words {
            let word = from.cast::<Word>().add(at).read_volatile();
            to.cast::<Word>().add(at).write_volatile(word);
        }
        let done = words * size_of::<Word>();
        memmove(to.add(done), from.add(done), len - done);
    }
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memmove(to: *mut u8, from: *const u8, len: usize) -> *mut u8 {
    let forwards = to.cast_const() < from;
    for step in 0..len {
        let at = if forwards { step } else { len - 1 - step };
        // SAFETY: the caller passes two valid ranges.
        unsafe { to.add(at).write_volatile(from.add(at).read_volatile()) };
    }
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memset(to: *mut u8, byte: i32, len: usize) -> *mut u8 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the caller passes a valid range, and the direction flag is clear.
    unsafe {
        core::arch::asm!("rep stosb", inout("rdi") to => _, in("al") byte as u8,
            inout("rcx") len => _, options(nostack, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    for at in 0..len {
        // SAFETY: the caller passes a valid range.
        unsafe { to.add(at).write_volatile(byte as u8) };
    }
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memcmp(left: *const u8, right: *const u8, len: usize) -> i32 {
    // SAFETY: the caller passes two valid ranges.
    let pair = |at| unsafe { (left.add(at).read_volatile(), right.add(at).read_volatile()) };
    let differing = (0..len).map(pair).find(|(left, right)| left != right);
    differing.map_or(0, |(left, right)| i32::from(left) - i32::from(right))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn bcmp(left: *const u8, right: *const u8, len: usize) -> i32 {
    // SAFETY: the contract is the same.
    unsafe { memcmp(left, right, len) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn strlen(string: *const c_char) -> usize {
    let mut len = 0;
    // SAFETY: the caller passes a string that ends in a NUL.
    while unsafe { string.add(len).read_volatile() } != 0 {
        len += 1;
    }
    len
}
