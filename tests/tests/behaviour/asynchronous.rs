//! The same engine, through futures.

use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use bsup_host::{ErrorKind, Outcome};
use bsup_tests::{Process, Target, on_pairs, wait_until};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

on_pairs!(every: a_dropped_future_stops_the_whole_tree);
on_pairs!(some: a_child_streams_both_ways_on_one_thread, runs_take_no_thread_each);
on_pairs!(two:
    an_aborted_writer_never_ends_the_input,
    an_abandoned_wait_keeps_no_task_alive,
);

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap()
        .block_on(future)
}

fn a_dropped_future_stops_the_whole_tree(target: &Target) {
    let mut run = Box::pin(target.sh("sleep 100 & sleep 100").run_async());
    block_on(async { tokio::time::timeout(BRIEF / 10, &mut run).await }).unwrap_err();
    wait_until("both to start", || Process::running("sleep 100").len() == 2);
    drop(run);
    wait_tree_gone();
    // Otherwise it might look for a server that has gone, to confirm the cancel.
    block_on(target.host.close_async());
}

fn a_child_streams_both_ways_on_one_thread(target: &Target) {
    let (bytes, mut heard) = (noise(12 * MIB), Vec::new());
    let mut child = target.command("cat").spawn();
    let (mut stdin, mut stdout) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let feed = async {
        stdin.write_all(&bytes).await?;
        stdin.shutdown().await
    };
    block_on(async { tokio::try_join!(feed, stdout.read_to_end(&mut heard)) }).unwrap();
    assert_same(&heard, &bytes);
    assert!(block_on(child.wait_async()).unwrap().ok());
}

fn runs_take_no_thread_each(target: &Target) {
    target.connect();
    let threads = Process::current().usage().unwrap().threads;
    block_on(async {
        let runs = (0..40).map(|_| tokio::spawn(target.command("sleep").arg("100").run_async()));
        let _runs: Vec<_> = runs.collect();
        while Process::running("sleep 100").len() < 40 {
            tokio::time::sleep(BRIEF / 10).await;
        }
        assert!(Process::current().usage().unwrap().threads <= threads);
    });
    wait_tree_gone();
    target.host.close();
}

fn an_aborted_writer_never_ends_the_input(target: &Target) {
    let mut child = target.sh("cat >t && mv t done").spawn();
    let mut stdin = child.stdin.take().unwrap();
    block_on(stdin.write_all(b"half")).unwrap();
    drop(stdin);
    let _ = failed(
        block_on(child.wait_async()),
        Outcome::Cancelled,
        ErrorKind::Input,
    );
    assert_eq!(target.shared("done"), None);
}

fn an_abandoned_wait_keeps_no_task_alive(target: &Target) {
    struct Task;
    impl Wake for Task {
        fn wake(self: Arc<Self>) {
            unreachable!("nothing waits any more")
        }
    }
    let (mut child, task) = (ready(&target.sh("echo ready; exec cat")), Arc::new(Task));
    let waker = Waker::from(Arc::clone(&task));
    let mut wait = Box::pin(child.control().wait_async());
    assert!(
        wait.as_mut()
            .poll(&mut Context::from_waker(&waker))
            .is_pending()
    );
    drop((wait, waker));
    assert_eq!(Arc::strong_count(&task), 1);
    assert!(child.wait().unwrap().ok());
}
