//! `group_vars` and `host_vars`, where many inventories keep their users and addresses.

use std::path::{Path, PathBuf};

use super::settings::{Settings, Source};
use super::{Inventory, Result, TargetError, text_file, tree, yaml};

/// How a file that ansible-vault encrypted begins.
pub(super) const VAULT: &str = "$ANSIBLE_VAULT";

const EXTENSIONS: [&str; 3] = [".yml", ".yaml", ".json"];

pub(super) fn read(inventory: &mut Inventory) -> Result<()> {
    let Inventory {
        path,
        hosts,
        groups,
        ..
    } = inventory;
    for (name, entry) in listing(&path.with_file_name("group_vars"))? {
        if let Some(place) = groups.find(owner(&name)) {
            read_entry(
                &mut groups.entries[place].settings,
                Source::GroupVarsFolder,
                &entry,
            )?;
        }
    }
    for (name, entry) in listing(&path.with_file_name("host_vars"))? {
        if let Some(place) = hosts.find(owner(&name)) {
            read_entry(
                &mut hosts.entries[place].settings,
                Source::HostVarsFolder,
                &entry,
            )?;
        }
    }
    Ok(())
}

fn owner(file_name: &str) -> &str {
    let mut stems = EXTENSIONS
        .iter()
        .filter_map(|extension| file_name.strip_suffix(extension));
    stems.next().unwrap_or(file_name)
}

/// The names and paths in a folder, sorted. There are none if it is missing.
fn listing(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let named = |entry: std::fs::DirEntry| (entry.file_name().display().to_string(), entry.path());
    let listed = folder
        .read_dir()
        .and_then(|entries| entries.map(|it| it.map(named)).collect());
    let unreadable = |error| TargetError(format!("can't read it: {error}")).in_file(folder);
    let mut entries: Vec<_> = listed.map_err(unreadable)?;
    entries.sort();
    Ok(entries)
}

fn read_entry(settings: &mut Settings, source: Source, path: &Path) -> Result<()> {
    if !path.is_dir() {
        return read_file(settings, source, path).map_err(|error| error.in_file(path));
    }
    for (name, entry) in listing(path)? {
        let is_variables = owner(&name) != name || !name.contains('.');
        if is_variables && !name.starts_with('.') && !name.ends_with('~') {
            read_entry(settings, source, &entry)?;
        }
    }
    Ok(())
}

fn read_file(settings: &mut Settings, source: Source, path: &Path) -> Result<()> {
    let text = text_file::read(path)?;
    // A vault's secrets are used through templates, and those are refused where they matter.
    if text.starts_with(VAULT) {
        return Ok(());
    }
    let documents = tree::parse(&text)?;
    documents
        .iter()
        .try_for_each(|document| yaml::read_variables(settings, source, document))
}
