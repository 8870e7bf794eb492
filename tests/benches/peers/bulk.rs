//! 1 GiB of output, of input and of a file.

use std::io::{BufRead, Write};

use bsup_host::{Host, Timeout};

use crate::Stage;
use crate::race::Race;

const SIZE: usize = 1 << 30;
const FILE: &str = "/mnt/random";

pub fn run(_: &Stage) {
    let mut file = std::fs::File::create(FILE).unwrap();
    let block: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..))
        .take(1 << 20)
        .collect();
    (0..SIZE >> 20).for_each(|_| file.write_all(&block).unwrap());
    let size = &SIZE.to_string();
    let remote = [
        ("`ssh`", "ssh 127.0.0.1"),
        ("`bsupctl`", "bsupctl run -w 127.0.0.1 --"),
        (
            "`bsupctl`, system `ssh`",
            "bsupctl run -w 127.0.0.1 --transport openssh --",
        ),
    ];

    let mut race = Race::default();
    for (name, runner) in remote {
        race.enter_shell(
            format!("stdout, {name}"),
            &format!("{runner} cat {FILE} | wc -c"),
            size,
        );
        race.enter_shell(
            format!("stdin, {name}"),
            &format!("{runner} wc -c <{FILE}"),
            size,
        );
    }
    let check = "wc -c </mnt/copy && rm /mnt/copy";
    race.enter_shell(
        "file, `ssh`",
        &format!("ssh 127.0.0.1 'cat >/mnt/copy' <{FILE} && {check}"),
        size,
    );
    race.enter_shell(
        "file, `bsupctl put`",
        &format!("bsupctl put -w 127.0.0.1 {FILE} /mnt/copy >&2 && {check}"),
        size,
    );
    let tail = format!("bsupctl run -w 127.0.0.1 --tail 16KiB -- cat {FILE} | wc -c");
    race.enter_shell("stdout, `bsupctl --tail 16KiB`", &tail, "16384");
    race.run("1 GiB over SSH, loopback", 5, 1);

    let mut race = Race::default();
    race.enter_shell(
        "a pipe through `cat`",
        &format!("cat {FILE} | cat | wc -c"),
        size,
    );
    race.enter_shell(
        "stdout, `bsupctl`",
        &format!("bsupctl run --local -- cat {FILE} | wc -c"),
        size,
    );
    race.enter_shell(
        "stdin, `bsupctl`",
        &format!("cat {FILE} | bsupctl run --local -- wc -c"),
        size,
    );
    race.enter("stdout, library", || {
        let mut cat = Host::local()
            .command("cat", Timeout::NONE)
            .arg(FILE)
            .spawn();
        let (mut stdout, mut total) = (cat.stdout.take().unwrap(), 0);
        while let count @ 1.. = stdout.fill_buf().unwrap().len() {
            stdout.consume(count);
            total += count;
        }
        assert!(cat.wait().unwrap().ok() && total == SIZE);
    });
    race.run("1 GiB locally", 11, 1);
    std::fs::remove_file(FILE).unwrap();
}
