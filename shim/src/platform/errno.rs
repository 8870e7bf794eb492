//! Error numbers on the wire are Linux's. From 35 up, and at 11, other systems have their own.

use rustix::io::Errno;

/// Linux's numbers for the errors that starting a program or using a file can give.
const DIFFERING: [(i32, Errno); 28] = [
    (11, Errno::AGAIN),
    (35, Errno::DEADLK),
    (36, Errno::NAMETOOLONG),
    (37, Errno::NOLCK),
    (38, Errno::NOSYS),
    (39, Errno::NOTEMPTY),
    (40, Errno::LOOP),
    (61, Errno::NODATA),
    (71, Errno::PROTO),
    (74, Errno::BADMSG),
    (75, Errno::OVERFLOW),
    (84, Errno::ILSEQ),
    (88, Errno::NOTSOCK),
    (90, Errno::MSGSIZE),
    (95, Errno::NOTSUP),
    (100, Errno::NETDOWN),
    (101, Errno::NETUNREACH),
    (103, Errno::CONNABORTED),
    (104, Errno::CONNRESET),
    (105, Errno::NOBUFS),
    (107, Errno::NOTCONN),
    (110, Errno::TIMEDOUT),
    (111, Errno::CONNREFUSED),
    (112, Errno::HOSTDOWN),
    (113, Errno::HOSTUNREACH),
    (116, Errno::STALE),
    (122, Errno::DQUOT),
    (125, Errno::CANCELED),
];

/// Up to this number, all that are not in the table are the same on every Unix.
const LAST_COMMON: i32 = 34;

/// This is added to any other number, so that it reads as unknown and not as some other error.
const FOREIGN: i32 = 1000;

fn unlisted(number: i32) -> i32 {
    match number {
        ..=LAST_COMMON => number,
        _ => number + FOREIGN,
    }
}

/// This system's number for an error that a target has reported.
pub fn errno_from_linux(number: i32) -> i32 {
    let row = DIFFERING.iter().find(|row| row.0 == number);
    row.map_or(unlisted(number), |row| row.1.raw_os_error())
}

/// The number by which a target knows an error of this system's.
pub fn errno_to_linux(number: i32) -> i32 {
    let row = DIFFERING.iter().find(|row| row.1.raw_os_error() == number);
    row.map_or(unlisted(number), |row| row.0)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn the_table_has_the_numbers_of_linux() {
        for (number, errno) in DIFFERING {
            assert_eq!(errno_from_linux(number), number);
            assert_eq!(errno_to_linux(errno.raw_os_error()), number);
        }
    }

    #[test]
    fn an_error_that_only_linux_has_is_taken_for_no_other() {
        assert_eq!(errno_from_linux(Errno::NOENT.raw_os_error()), 2);
        assert_eq!(errno_from_linux(Errno::UCLEAN.raw_os_error()), 1117);
    }
}
