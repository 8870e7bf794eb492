//! Making a request from the flags, and from the keys that override them.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use bsup_host::Request;
use bsup_host::request::{Action, Fetch, Get};
use clap::Args;

use super::{Defaults, Draft, DraftInput, FillContext, Keys, LocalFiles, PreparedStep, Result};
use crate::error::{self, Error};
use crate::flags::options::{IdentityFlags, ProgramFlags, PutFlags, RunFlags, shell_words};
use crate::flags::sync::SyncFlags;

// The flags that describe a run. For a request in JSON they are the defaults of its keys.
#[derive(Args)]
pub struct RequestFlags {
    #[command(flatten)]
    identity: Defaults<IdentityFlags>,
    #[command(flatten)]
    run: Defaults<RunFlags>,
    #[command(flatten)]
    pub program: Defaults<ProgramFlags>,
}

impl RequestFlags {
    /// The request that runs `argv` as the flags alone say.
    pub fn program(&self, argv: impl IntoIterator<Item: Into<OsString>>) -> error::Result<Request> {
        let request = self
            .run
            .request(self.program.program(argv)?, &self.identity);
        request.check().map(|()| request).map_err(Error::usage)
    }

    /// A health check has the work's identity and surroundings, and none of its limits.
    pub fn health_check(&self, text: &OsStr) -> error::Result<Request> {
        let program = self.program.for_check().program(shell_words(text)?)?;
        Ok(self.run.for_check().request(program, &self.identity))
    }

    /// Like [`draft`](Self::draft), for a request that has no templates and can open its files now.
    pub fn step(&mut self, keys: Keys) -> Result<PreparedStep> {
        (self.draft(keys, None)?).complete(&FillContext::default(), &mut LocalFiles::default())
    }

    /// Reads all the keys that remain: what to do, and how. `check` is shell text that a key of
    /// the caller's gave.
    pub fn draft(&mut self, mut keys: Keys, check: Option<String>) -> Result<Draft> {
        let mut copies = Vec::new();
        for name in ["put", "get", "sync"] {
            copies.extend(keys.unnest(name)?.then_some(name));
        }
        if let Some(copy) = copies.first()
            && let Some(key) = self.program.keys().find(|key| keys.is_set(key))
        {
            return Err(format!(
                "{key}: a {copy} runs no program, so it can't have {key}"
            ));
        }
        // `--as` goes through sudo too, so a request that says whether to use sudo overrules it.
        let overrules_account = keys.contains("sudo") && !keys.contains("as");
        let mut identity = self.identity.with_keys(&mut keys)?;
        identity.account.take_if(|_| overrules_account);
        let run = self.run.with_keys(&mut keys)?;
        let program = self.program.with_keys(&mut keys)?;
        let (mut source, mut save_as) = (own_input(&mut keys)?, None);

        let (argv, script) = (keys.list("argv")?, keys.text("script")?);
        let is_script = script.is_some();
        let argv = match script {
            Some(path) => Some(Vec::from_iter(
                [path].into_iter().chain(argv.unwrap_or_default()),
            )),
            None => argv,
        };
        let texts = Vec::from_iter(check.into_iter().chain(keys.text("shell")?));
        let action: Action = match (argv, &texts[..], &copies[..]) {
            (Some(argv), [], []) => program.program(argv)?.into(),
            (None, [text], []) => program.program(shell_words(text.as_ref())?)?.into(),
            (None, [], [copy]) if source.is_some() => {
                return Err(format!("a {copy} takes no stdin"));
            }
            (None, [], [copy]) if program.chroot.is_some() => {
                let advice = r#"add "chroot":null and give the whole path"#;
                return Err(format!("a {copy} can't have a chroot; {advice}"));
            }
            (None, [], ["put"]) => {
                let flags = Defaults::<PutFlags>::none().with_keys(&mut keys)?;
                let (content, to) = put_keys(&mut keys)?;
                source = Some(content);
                flags.put_at(to.as_ref()).into()
            }
            (None, [], ["sync"]) => {
                let flags = Defaults::<SyncFlags>::none().with_keys(&mut keys)?;
                let paths = keys.text("from")?.zip(keys.text("to")?);
                let (from, to) =
                    paths.ok_or(r#"sync: write {"from":LOCAL_DIR,"to":REMOTE_DIR}"#)?;
                flags.sync(from.as_ref(), to.as_ref()).into()
            }
            (None, [], [_]) if keys.is_list("from") || keys.is_set("recursive") => {
                let paths = keys.repeated("from")?.zip(keys.text("to")?);
                let (from, to) =
                    paths.ok_or(r#"get: write {"from":[REMOTE,...],"to":LOCAL_DIR}"#)?;
                let mut fetch = Fetch::new(from, to);
                fetch.recursive = keys.switch("recursive")?;
                fetch.into()
            }
            (None, [], [_]) => {
                keys.switch("recursive")?;
                let from = keys
                    .text("from")?
                    .ok_or(r#"get: write {"from":REMOTE,"to":LOCAL}"#)?;
                save_as = keys.text("to")?.map(PathBuf::from);
                Get::new(from).into()
            }
            _ => {
                let rule = "a request has exactly one of argv, shell, script, put, get and sync";
                keys.finish().map_err(|why| format!("{why}, and {rule}"))?;
                return Err(rule.into());
            }
        };
        keys.finish()?;
        Ok(Draft {
            request: run.request(action, &identity),
            source,
            is_script,
            save_as,
        })
    }
}

/// A put's content, and its path on the target.
fn put_keys(keys: &mut Keys) -> Result<(DraftInput, String)> {
    let is_template = keys
        .contains("template")
        .then(|| keys.switch("template"))
        .transpose()?;
    let source = match (keys.text("from")?, keys.text("content")?, is_template) {
        (Some(path), None, Some(true)) => Some(DraftInput::TemplateFile(path.into())),
        (Some(path), None, _) => Some(DraftInput::File(path.into())),
        (None, Some(text), Some(true)) => Some(DraftInput::TemplateText(text)),
        (None, Some(text), Some(false)) => Some(DraftInput::Bytes(text.into_bytes().into())),
        (None, Some(text), None) => Some(DraftInput::Text(text)),
        _ => None,
    };
    let form = r#"put: write {"from":LOCAL,"to":REMOTE}, or "content" in place of "from""#;
    Ok(source.zip(keys.text("to")?).ok_or(form)?)
}

fn own_input(keys: &mut Keys) -> Result<Option<DraftInput>> {
    match (keys.text("stdin")?, keys.text("stdin_base64")?) {
        (Some(_), Some(_)) => Err("choose stdin or stdin_base64".into()),
        (text, None) => Ok(text.map(DraftInput::Text)),
        (None, Some(encoded)) => match BASE64_STANDARD.decode(encoded) {
            Ok(bytes) => Ok(Some(DraftInput::Bytes(bytes.into()))),
            Err(error) => Err(format!("stdin_base64: {error}")),
        },
    }
}
