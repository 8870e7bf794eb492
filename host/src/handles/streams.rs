//! The live streams of a spawned command, for blocking and for async code.

use std::future::poll_fn;
use std::io::{self, BufRead, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bsup::Stream;
use futures_lite::future::block_on;

use crate::driver::{Reading, RunHandle};

/// A command's input. It implements `Write`, the `AsyncWrite` of futures-io and, with the `tokio`
/// feature, that of tokio. Writes fail with `BrokenPipe` once the run has ended.
///
/// Once it has been written to, only [`close`](Self::close) or an async shutdown ends the input. A
/// plain drop cancels the run, so that a writer that gave up can't make half its input look whole.
/// Dropping it unused gives a program empty input, and cancels a put.
#[derive(Debug)]
pub struct ChildStdin {
    handle: RunHandle,
    pub(super) must_be_closed: bool,
}

impl ChildStdin {
    pub(super) fn new(handle: &RunHandle, must_be_closed: bool) -> Self {
        Self {
            handle: handle.clone(),
            must_be_closed,
        }
    }

    /// Ends the input.
    pub fn close(self) {
        self.handle.end_input();
    }

    fn poll_write(&mut self, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.must_be_closed = true;
        self.handle.poll_write(context, bytes)
    }
}

impl Drop for ChildStdin {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.handle
                .fail_input(&io::Error::other("its writer panicked"));
        } else if self.must_be_closed {
            let reason = "its writer was dropped; call close or shutdown once all is written";
            self.handle.fail_input(&io::Error::other(reason));
        } else {
            self.handle.drop_unused_input();
        }
    }
}

impl Write for ChildStdin {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        block_on(poll_fn(|context| self.poll_write(context, bytes)))
    }

    /// Does nothing, since each write has already been passed to the connection.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// futures-io and tokio differ only in what they call closing.
macro_rules! async_write {
    ($trait:path, $close:ident) => {
        impl $trait for ChildStdin {
            fn poll_write(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                bytes: &[u8],
            ) -> Poll<io::Result<usize>> {
                self.get_mut().poll_write(context, bytes)
            }

            fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                Poll::Ready(Ok(()))
            }

            fn $close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.handle.end_input();
                Poll::Ready(Ok(()))
            }
        }
    };
}

async_write!(futures_lite::AsyncWrite, poll_close);
#[cfg(feature = "tokio")]
async_write!(tokio::io::AsyncWrite, poll_shutdown);

/// A command's stdout or stderr. It implements `Read` and `BufRead`, their async forms in
/// futures-io and, with the `tokio` feature, those in tokio.
///
/// It ends in an error unless the run ended by itself and none of the stream was dropped. So output
/// that was cut off never looks complete, to the caller or to another run that it is fed to.
pub struct ChildOutput {
    handle: RunHandle,
    stream: Stream,
    taken: Vec<u8>,
    consumed: usize,
    /// How much is kept while the caller waits for the run and does not read.
    pub(super) most_kept: u64,
}

impl ChildOutput {
    pub(super) fn new(handle: &RunHandle, stream: Stream, most_kept: u64) -> Self {
        Self {
            handle: handle.clone(),
            stream,
            taken: Vec::new(),
            consumed: 0,
            most_kept,
        }
    }

    /// All that has arrived and has not been read.
    pub(super) fn take_rest(&mut self) -> Vec<u8> {
        let mut rest = self.handle.take_output(self.stream);
        rest.splice(..0, self.available().iter().copied());
        self.consumed = self.taken.len();
        rest
    }

    /// Lets the command write without waiting for a reader, until the result is dropped.
    pub(super) fn keep_meanwhile(&self) -> impl Send + use<> {
        struct Restore(RunHandle, Stream, Reading);
        impl Drop for Restore {
            fn drop(&mut self) {
                self.0.set_reading(self.1, self.2);
            }
        }
        let before = self
            .handle
            .set_reading(self.stream, Reading::Kept(self.most_kept));
        // A stream that is not paced, such as a tail, has its own bound, which must stay.
        if before != Reading::Paced {
            self.handle.set_reading(self.stream, before);
        }
        Restore(self.handle.clone(), self.stream, before)
    }

    fn poll_fill(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.consumed == self.taken.len() {
            self.taken.clear();
            self.consumed = 0;
            return self
                .handle
                .poll_output(context, self.stream, &mut self.taken);
        }
        Poll::Ready(Ok(()))
    }

    fn available(&self) -> &[u8] {
        &self.taken[self.consumed..]
    }

    fn advance(&mut self, count: usize) {
        self.consumed = (self.consumed + count).min(self.taken.len());
    }

    /// Hands up to `most` bytes to `copy`, and returns their count.
    fn poll_copy(
        &mut self,
        context: &mut Context<'_>,
        most: usize,
        copy: impl FnOnce(&[u8]),
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_fill(context))?;
        let count = self.available().len().min(most);
        copy(&self.available()[..count]);
        self.advance(count);
        Poll::Ready(Ok(count))
    }
}

impl std::fmt::Debug for ChildOutput {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} of {:?}", self.stream, self.handle)
    }
}

impl Drop for ChildOutput {
    fn drop(&mut self) {
        self.handle.set_reading(self.stream, Reading::Discarded);
    }
}

impl Read for ChildOutput {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        block_on(futures_lite::AsyncReadExt::read(self, buffer))
    }
}

impl BufRead for ChildOutput {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.available().is_empty() {
            block_on(poll_fn(|context| self.poll_fill(context)))?;
        }
        Ok(self.available())
    }

    fn consume(&mut self, count: usize) {
        self.advance(count);
    }
}

impl futures_lite::AsyncRead for ChildOutput {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let most = buffer.len();
        self.poll_copy(context, most, |bytes| {
            buffer[..bytes.len()].copy_from_slice(bytes)
        })
    }
}

#[cfg(feature = "tokio")]
impl tokio::io::AsyncRead for ChildOutput {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut tokio::io::ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.poll_copy(context, buffer.remaining(), |bytes| buffer.put_slice(bytes))
            .map_ok(drop)
    }
}

macro_rules! async_buf_read {
    ($trait:path) => {
        impl $trait for ChildOutput {
            fn poll_fill_buf(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
            ) -> Poll<io::Result<&[u8]>> {
                let this = self.get_mut();
                ready!(this.poll_fill(context))?;
                Poll::Ready(Ok(this.available()))
            }

            fn consume(mut self: Pin<&mut Self>, count: usize) {
                self.advance(count);
            }
        }
    };
}

async_buf_read!(futures_lite::AsyncBufRead);
#[cfg(feature = "tokio")]
async_buf_read!(tokio::io::AsyncBufRead);
