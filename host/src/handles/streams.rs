//! The live streams of a spawned command, for blocking and for async code.

use std::future::poll_fn;
use std::io::{self, BufRead, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bsup::Stream;
use futures_lite::future::block_on;

use crate::Control;

/// A command's input. It implements `Write`, the `AsyncWrite` of futures-io and, with the `tokio`
/// feature, that of tokio. Writes fail with `BrokenPipe` once the run has ended.
///
/// [`close`](Self::close) ends the input, as does an async shutdown. A plain drop depends on its use:
///
/// - After an async write, in a put, or in a panic, it cancels the run. An aborted task must not
///   make half a file look whole.
/// - Otherwise it ends the input as soon as anyone waits for the run or its output. If a writer on
///   another thread fails, have it [cancel](Control::cancel) the run before it drops this.
#[derive(Debug)]
pub struct ChildStdin {
    control: Control,
    must_be_closed: bool,
}

impl ChildStdin {
    pub(crate) fn new(control: &Control, must_be_closed: bool) -> Self {
        Self {
            control: control.clone(),
            must_be_closed,
        }
    }

    /// Ends the input.
    pub fn close(self) {
        self.control.run.end_input();
    }
}

impl Drop for ChildStdin {
    fn drop(&mut self) {
        let run = &self.control.run;
        if std::thread::panicking() {
            run.fail_input(&io::Error::other("its writer panicked"));
        } else if self.must_be_closed {
            run.fail_input(&io::Error::other(
                "its writer was dropped; call close or shutdown once all is written",
            ));
        } else {
            run.drop_input();
        }
    }
}

impl Write for ChildStdin {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        block_on(poll_fn(|context| {
            self.control.run.poll_write(context, bytes)
        }))
    }

    /// What has been written is already on its way.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// futures-io and tokio differ only in what they call closing.
macro_rules! async_write {
    ($trait:path, $close:ident) => {
        impl $trait for ChildStdin {
            fn poll_write(
                mut self: Pin<&mut Self>,
                context: &mut Context<'_>,
                bytes: &[u8],
            ) -> Poll<io::Result<usize>> {
                self.must_be_closed = true;
                self.control.run.poll_write(context, bytes)
            }

            fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                Poll::Ready(Ok(()))
            }

            fn $close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.control.run.end_input();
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
/// It ends when the run does, however that was: the report says whether the output is whole.
#[derive(Debug)]
pub struct ChildOutput {
    control: Control,
    stream: Stream,
    taken: Vec<u8>,
    consumed: usize,
}

impl ChildOutput {
    pub(crate) fn new(control: &Control, stream: Stream) -> Self {
        Self {
            control: control.clone(),
            stream,
            taken: Vec::new(),
            consumed: 0,
        }
    }

    fn poll_fill(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if self.consumed == self.taken.len() {
            self.taken.clear();
            self.consumed = 0;
            ready!(
                self.control
                    .run
                    .poll_output(context, self.stream, &mut self.taken)
            );
        }
        Poll::Ready(())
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
    ) -> Poll<usize> {
        ready!(self.poll_fill(context));
        let count = self.available().len().min(most);
        copy(&self.available()[..count]);
        self.advance(count);
        Poll::Ready(count)
    }
}

impl Drop for ChildOutput {
    fn drop(&mut self) {
        self.control.run.discard_output(self.stream);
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
            block_on(poll_fn(|context| self.poll_fill(context)));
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
        .map(Ok)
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
            .map(|_| Ok(()))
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
                ready!(this.poll_fill(context));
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
