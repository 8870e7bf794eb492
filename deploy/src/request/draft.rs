//! A request as it was written, before its templates are filled in and its files are opened.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bsup_host::request::{Action, Word};
use bsup_host::template::{TemplateError, Values};
use bsup_host::{Request, Script};
use bytes::Bytes;

use super::{PreparedStep, Result};
use crate::error::Error;
use crate::flags::options::{is_folder, remote_path};
use crate::input::{Input, Readers, stdin};

const MAX_TEMPLATE_MIB: u64 = 16;

#[derive(Clone)]
pub struct Draft {
    pub request: Request,
    /// The request's own input. With `None`, it gets the input that the command line gives.
    pub source: Option<DraftInput>,
    /// Its program is a file of this machine.
    pub is_script: bool,
    /// Where a get's file goes.
    pub save_as: Option<PathBuf>,
}

/// Where a request's input comes from.
#[derive(Clone)]
pub enum DraftInput {
    Bytes(Bytes),
    /// Text that is filled in if the request's words are.
    Text(String),
    /// Text that is filled in as a file's content is.
    TemplateText(String),
    File(PathBuf),
    TemplateFile(PathBuf),
}

/// What completes a draft for one host.
#[derive(Default)]
pub struct FillContext<'a> {
    pub values: Option<&'a Values>,
    /// Words and paths are templates too, and not only the files that say so.
    pub fills_words: bool,
    /// An earlier step runs on this machine, and so may write any file here.
    pub follows_local_step: bool,
    /// The files that earlier gets write.
    pub fetched: Vec<PathBuf>,
}

/// The files of this machine that drafts have named. Each is opened once, so that every host gets
/// the same content.
#[derive(Default)]
pub struct LocalFiles {
    inputs: HashMap<PathBuf, Input>,
    /// The text and permissions of each.
    templates: HashMap<PathBuf, (String, u32)>,
    scripts: HashMap<PathBuf, Script>,
    /// Whether each path was a regular file or missing before any step ran, so that a step could write
    /// it.
    can_be_written: HashMap<PathBuf, bool>,
}

impl Draft {
    pub fn new(request: Request) -> Self {
        Self {
            request,
            source: None,
            is_script: false,
            save_as: None,
        }
    }

    /// Whether its content is a template even where its words are not.
    pub fn has_template(&self) -> bool {
        matches!(
            self.source,
            Some(DraftInput::TemplateText(_) | DraftInput::TemplateFile(_))
        )
    }

    pub fn complete(self, context: &FillContext, files: &mut LocalFiles) -> Result<PreparedStep> {
        let mut request = context.filled(self.request, Values::request)?;
        let (input, local) = match self.source {
            None => (None, PathBuf::new()),
            Some(source) => {
                let (input, path) = source.open(&request, context, files)?;
                (Some(input), path)
            }
        };
        if let Action::Put(put) = &mut request.action {
            put.path = Word::new(remote_path(&local, Path::new(&put.path))?);
        }
        let path = Path::new(request.subject());
        let read = || Script::read(path).map_err(|it| it.to_string());
        let script = self
            .is_script
            .then(|| once(&mut files.scripts, path, read).cloned());
        let save_as = self.save_as.map(|path| context.path(path)).transpose()?;
        if save_as.as_deref().is_some_and(is_folder) && path.file_name().is_none() {
            return Err("from: the remote path must end in a file's name".into());
        }
        Ok(PreparedStep {
            script: script.transpose()?,
            save_as,
            ..PreparedStep::new(request, input)?
        })
    }
}

impl DraftInput {
    /// The input of `request`, and the path of its file if it has one.
    fn open(
        self,
        request: &Request,
        context: &FillContext,
        files: &mut LocalFiles,
    ) -> Result<(Input, PathBuf)> {
        let of_text = |text: String| (Input::Bytes(text.into_bytes().into()), PathBuf::new());
        Ok(match self {
            Self::Bytes(bytes) => (Input::Bytes(bytes), PathBuf::new()),
            Self::Text(text) => of_text(context.input(request, text)?),
            Self::TemplateText(text) => {
                of_text(context.values()?.file(&text).map_err(|it| it.to_string())?)
            }
            Self::File(path) => {
                let path = context.path(path)?;
                let open = || {
                    stdin::claim_if_stream(&path).map_err(|why| format!("from: {why}"))?;
                    Ok(Input::open(&path, Readers::Unknown)?)
                };
                let is_plain =
                    || Ok(path != Path::new("-") && !path.metadata().is_ok_and(|it| !it.is_file()));
                match context.may_write(&path) && *once(&mut files.can_be_written, &path, is_plain)?
                {
                    true => (Input::InTurn(path.clone()), path),
                    false => (once(&mut files.inputs, &path, open)?.clone(), path),
                }
            }
            Self::TemplateFile(path) => {
                let (values, path) = (context.values()?, context.path(path)?);
                let read = || Ok(read_template(&path).map_err(|it| Error::unreadable(&path, &it))?);
                let (text, mode) = once(&mut files.templates, &path, read)?;
                let filled = values
                    .file(text)
                    .map_err(|why| format!("{}: {why}", path.display()))?;
                (Input::Filled(filled.into_bytes().into(), *mode), path)
            }
        })
    }
}

impl FillContext<'_> {
    /// What `fill` makes of `written`, if words are templates.
    fn filled<T>(
        &self,
        written: T,
        fill: impl FnOnce(&Values, &T) -> std::result::Result<T, TemplateError>,
    ) -> Result<T> {
        match self.values.filter(|_| self.fills_words) {
            Some(values) => fill(values, &written).map_err(|it| it.to_string()),
            None => Ok(written),
        }
    }

    pub fn text(&self, text: &str) -> Result<String> {
        self.filled(text.into(), |values, text: &String| values.text(text))
    }

    fn input(&self, request: &Request, text: String) -> Result<String> {
        self.filled(text, |values, text| values.input(request, text))
    }

    fn path(&self, path: PathBuf) -> Result<PathBuf> {
        self.filled(path, |values, path| {
            values.word(path.as_ref()).map(PathBuf::from)
        })
    }

    fn values(&self) -> Result<&Values> {
        let none = "template: only run --steps has values to fill in";
        Ok(self.values.ok_or(none)?)
    }

    /// Whether an earlier step may make or change the file at `path`.
    fn may_write(&self, path: &Path) -> bool {
        let absolute = |path: &Path| std::path::absolute(path).ok();
        let is_fetched = || self.fetched.iter().any(|it| absolute(it) == absolute(path));
        self.follows_local_step || is_fetched()
    }
}

fn once<'a, T>(
    opened: &'a mut HashMap<PathBuf, T>,
    path: &Path,
    open: impl FnOnce() -> Result<T>,
) -> Result<&'a T> {
    if !opened.contains_key(path) {
        opened.insert(path.into(), open()?);
    }
    Ok(&opened[path])
}

fn read_template(path: &Path) -> io::Result<(String, u32)> {
    let file = File::open(if path == "-" {
        Path::new("/dev/stdin")
    } else {
        path
    })?;
    let (mode, mut text) = (file.metadata()?.mode() & 0o777, String::new());
    let length = file
        .take((MAX_TEMPLATE_MIB << 20) + 1)
        .read_to_string(&mut text)?;
    match length as u64 > MAX_TEMPLATE_MIB << 20 {
        true => Err(io::Error::other(format!(
            "a template holds {MAX_TEMPLATE_MIB} MiB at most"
        ))),
        false => Ok((text, mode)),
    }
}
