//! `jobs`: this account's history, or the receipts that hosts keep.

use std::cell::RefCell;
use std::time::SystemTime;

use bsup_host::fleet::Tally;
use bsup_host::targets::fold;
use bsup_host::{Outcome, Receipt, Report};
use clap::Args;
use futures_lite::future::block_on;
use serde_json::json;

use super::reach::ReachFlags;
use crate::console::{Console, escape, note};
use crate::error::Result;
use crate::history::{self, JobRecord};
use crate::show::{advice, wording};

#[derive(Args)]
pub struct Jobs {
    /// Print each as a line of JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    reach: ReachFlags,
}

type Row = [String; 5];

impl Jobs {
    pub fn run(self) -> Result<u8> {
        if self.reach.targets.are_given() {
            return self.list_receipts();
        }
        self.reach.refuse_without_targets()?;
        let records = history::all();
        let text = match self.json {
            true => records.iter().map(record_as_json).collect(),
            false => table(
                ["JOB", "STARTED", "HOSTS", "RESULT", "COMMAND"],
                records.iter().map(record_as_row).collect(),
            ),
        };
        Console::stdout().write(text).map(|()| 0)
    }

    fn list_receipts(&self) -> Result<u8> {
        let targets = self.reach.targets()?;
        let (connector, fleet) = self.reach.prepare(&targets)?;
        let (rows, failures) = (RefCell::new(Vec::new()), RefCell::new(Tally::default()));
        let output = RefCell::new(Ok(()));
        block_on(
            fleet.for_each(targets.iter().enumerate(), async |(index, target)| {
                let host = connector.host(target);
                match host.receipts_async(self.reach.identity(), None).await {
                    Ok(receipts) if self.json => {
                        let lines: String = receipts.iter().map(receipt_as_json).collect();
                        if let Err(error) = Console::stdout().write(lines) {
                            fleet.halt("the output is lost");
                            *output.borrow_mut() = Err(error);
                        }
                    }
                    Ok(receipts) => {
                        let numbered = receipts.iter().map(|it| (index, receipt_as_row(it)));
                        rows.borrow_mut().extend(numbered);
                    }
                    Err(error) => {
                        let mut report = error.into_report();
                        advice::advise(&mut report);
                        report.error.iter().for_each(|it| note(&it.message));
                        failures.borrow_mut().add(&report);
                    }
                }
                true
            }),
        );
        output.into_inner()?;
        let mut rows = rows.into_inner();
        rows.sort_by_key(|(index, _)| *index);
        let rows = rows.into_iter().map(|(_, row)| row).collect();
        Console::stdout().write(table(["HOST", "JOB", "STARTED", "RESULT", "COMMAND"], rows))?;
        Ok(failures.into_inner().exit_code())
    }
}

fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}

fn tally_of(record: &JobRecord) -> Tally {
    let mut tally = Tally::default();
    for host in &record.hosts {
        match record.is_live && !host.report.has_ended() {
            true => tally.add(&Report::new("", Outcome::Running, None)),
            false => tally.add(&host.report),
        }
    }
    tally
}

fn command_of(record: &JobRecord) -> String {
    match &record.header.steps[..] {
        [] => "(batch)".into(),
        [only] => only.summary.clone(),
        [first, rest @ ..] => format!("{} (and {} more)", first.summary, rest.len()),
    }
}

fn record_as_row(record: &JobRecord) -> Row {
    let counts = wording::counts(&tally_of(record))
        .into_iter()
        .filter(|(count, _)| *count > 0);
    let counts: Vec<_> = counts
        .map(|(count, sort)| format!("{count} {sort}"))
        .collect();
    let hosts = fold(record.hosts.iter().map(|it| it.target.name.as_str()));
    [
        record.header.job.clone(),
        timestamp(record.header.started_at()),
        Some(hosts)
            .filter(|it| it.len() <= 40)
            .unwrap_or(wording::hosts(record.hosts.len())),
        counts.join(", "),
        command_of(record),
    ]
}

fn record_as_json(record: &JobRecord) -> String {
    let host = |it: &history::HostRecord| {
        let report = &it.report;
        json!({"host": report.host, "outcome": report.outcome, "ok": report.ok(), "code": report.code})
    };
    let line = json!({
        "job": record.header.job,
        "started_at": timestamp(record.header.started_at()),
        "command": command_of(record),
        "has_controller": record.is_live,
        "hosts": Vec::from_iter(record.hosts.iter().map(host)),
    });
    format!("{line}\n")
}

fn receipt_as_row(receipt: &Receipt) -> Row {
    let is_waiting = receipt.started_at.is_none() && receipt.report.outcome == Outcome::Running;
    let place = match receipt.steps {
        ..=1 => String::new(),
        steps => format!("[{}/{steps}] ", receipt.step.saturating_add(1)),
    };
    [
        receipt.report.host.clone(),
        receipt.job.clone(),
        receipt.started_at.map_or("-".into(), timestamp),
        match is_waiting {
            true => "waiting".into(),
            false => wording::headline(&receipt.report),
        },
        place + &receipt.summary,
    ]
}

fn receipt_as_json(receipt: &Receipt) -> String {
    let mut line = json!(receipt.report);
    line["command"] = json!(receipt.summary);
    (line["step"], line["step_count"]) =
        (json!(receipt.step.saturating_add(1)), json!(receipt.steps));
    format!("{line}\n")
}

/// The rows in columns, or nothing if there are none. A cell may hold a target's text.
fn table(titles: [&str; 5], rows: Vec<Row>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let rows = std::iter::once(titles.map(String::from)).chain(rows);
    let rows: Vec<_> = rows
        .map(|row| row.map(|cell| escape::one_line(&cell)))
        .collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths = [0, 1, 2, 3].map(|column| width(column).unwrap_or(0).min(64));
    let line = |row: &Row| {
        let padded = (row.iter().zip(widths)).map(|(cell, width)| format!("{cell:width$}  "));
        padded.collect::<String>() + &row[4] + "\n"
    };
    rows.iter().map(line).collect()
}
