//! Starting a trial's clients, and hearing what they say.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};

use crate::client::News;
use crate::trial::{Client, Shape, Trial};
use crate::{Role, bsupctl, hear, this_test_as};

/// The means to start the clients of one trial.
pub struct Clients<'a> {
    pub test: &'a str,
    pub number: usize,
    pub trial: &'a Trial,
    pub destination: String,
}

pub struct RunningClient {
    pub process: Child,
    pub news: Receiver<News>,
    readers: [JoinHandle<Vec<String>>; 2],
}

impl Clients<'_> {
    /// Starts the client that sends the jobs. It begins once its stdin is closed.
    pub fn start(&self) -> RunningClient {
        let (trial, destination) = (self.number, self.destination.clone());
        match self.trial.client {
            Client::Library => self.library(&Role::Client { trial, destination }),
            Client::Bsupctl => {
                RunningClient::start(bsupctl::run(self.trial, &destination), bsupctl::hear)
            }
        }
    }

    /// Starts one that comes back for their results.
    pub fn attach(&self) -> RunningClient {
        let (trial, destination) = (self.number, self.destination.clone());
        // `bsupctl attach` does not say which request of a batch each result is for, and steps
        // with a sync need their controller.
        let is_chain = (self.trial.client, self.trial.shape) == (Client::Bsupctl, Shape::Chain);
        let has_sync = self.trial.jobs.iter().any(|job| job.task.is_sync());
        match (is_chain && !has_sync)
            .then(|| bsupctl::attach(self.trial))
            .flatten()
        {
            Some(command) => RunningClient::start(command, bsupctl::hear),
            None => self.library(&Role::Attach { trial, destination }),
        }
    }

    /// Starts one that runs their syncs again.
    pub fn resume(&self) -> RunningClient {
        let (trial, destination) = (self.number, self.destination.clone());
        self.library(&Role::Resume { trial, destination })
    }

    fn library(&self, role: &Role) -> RunningClient {
        RunningClient::start(this_test_as(self.test, role), |line| {
            Vec::from_iter(hear(line))
        })
    }
}

impl RunningClient {
    fn start(mut command: Command, read: fn(&str) -> Vec<News>) -> Self {
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let (mut process, (sender, news)) = (command.spawn().unwrap(), channel());
        let readers = [
            listen(process.stdout.take().unwrap(), read, sender.clone()),
            listen(process.stderr.take().unwrap(), read, sender),
        ];
        Self {
            process,
            news,
            readers,
        }
    }

    /// Waits for its end, and returns the lines of its stderr that were no news.
    pub fn finish(mut self) -> Vec<String> {
        self.process.wait().unwrap();
        let [_, stderr] = self.readers.map(|reader| reader.join().unwrap());
        stderr
    }
}

fn listen(
    stream: impl Read + Send + 'static,
    read: fn(&str) -> Vec<News>,
    sender: Sender<News>,
) -> JoinHandle<Vec<String>> {
    thread::spawn(move || {
        let mut others = Vec::new();
        for line in BufReader::new(stream).lines().map_while(Result::ok) {
            match read(&line) {
                news if news.is_empty() => others.push(line),
                news => news.into_iter().for_each(|news| _ = sender.send(news)),
            }
        }
        others
    })
}
