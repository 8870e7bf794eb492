//! Signals, by Linux's numbers.

use std::fmt;

/// A signal, by the number that it has on every supported target, whatever this machine is.
///
/// ```
/// # use bsup_host::{Host, Signal, Timeout};
/// let mut sleep = Host::local().command("sleep", Timeout::NONE).arg("9").start();
/// sleep.signal(Signal::USR1);
/// assert_eq!(sleep.wait()?.ending_signal(), Some(Signal::USR1));
/// assert_eq!(Signal::from(15).to_string(), "SIGTERM");
/// # Ok::<(), bsup_host::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Signal(u8);

macro_rules! signals {
    ($($name:ident = $number:literal,)*) => {
        impl Signal {
            $(#[doc = concat!("SIG", stringify!($name))] pub const $name: Self = Self($number);)*
        }

        impl fmt::Display for Signal {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.0 {
                    $($number => f.write_str(concat!("SIG", stringify!($name))),)*
                    number => write!(f, "signal {number}"),
                }
            }
        }
    };
}

signals! {
    HUP = 1, INT = 2, QUIT = 3, ILL = 4, TRAP = 5, ABRT = 6, BUS = 7, FPE = 8, KILL = 9, USR1 = 10,
    SEGV = 11, USR2 = 12, PIPE = 13, ALRM = 14, TERM = 15, CHLD = 17, CONT = 18, STOP = 19,
    TSTP = 20, TTIN = 21, TTOU = 22, URG = 23, XCPU = 24, XFSZ = 25, WINCH = 28, SYS = 31,
}

impl Signal {
    /// Its number on the target.
    pub const fn number(self) -> u8 {
        self.0
    }
}

impl From<u8> for Signal {
    fn from(number: u8) -> Self {
        Self(number)
    }
}

impl fmt::Debug for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
