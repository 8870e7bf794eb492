//! `group_vars` and `host_vars`, where many inventories keep their users and addresses.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use super::settings::{Settings, Source};
use super::{Inventory, Result, VAULT, text_file, tree, yaml};

/// For a host or a group, Ansible reads the first of these that exists and no other.
const ENDINGS: [&str; 4] = ["", ".yml", ".yaml", ".json"];

pub(super) fn read(inventory: &mut Inventory) -> Result<()> {
    let (groups, hosts) = (&mut inventory.groups, &mut inventory.hosts);
    let settings = groups.entries.iter_mut().map(|group| &mut group.settings);
    let folder = inventory.path.with_file_name("group_vars");
    read_folder(
        &folder,
        Source::GroupVarsFolder,
        groups.names.iter().zip(settings),
    )?;
    let settings = hosts.entries.iter_mut().map(|host| &mut host.settings);
    let folder = inventory.path.with_file_name("host_vars");
    read_folder(
        &folder,
        Source::HostVarsFolder,
        hosts.names.iter().zip(settings),
    )
}

fn read_folder<'a>(
    folder: &Path,
    source: Source,
    owners: impl Iterator<Item = (&'a String, &'a mut Settings)>,
) -> Result<()> {
    if !folder.is_dir() {
        return Ok(());
    }
    let present = listing(folder)?;
    for (owner, settings) in owners {
        let mut names = ENDINGS
            .iter()
            .map(|ending| format!("{owner}{ending}").into());
        if let Some(name) = names.find(|name: &OsString| present.contains(name)) {
            read_entry(settings, source, &folder.join(name))?;
        }
    }
    Ok(())
}

fn listing(folder: &Path) -> Result<BTreeSet<OsString>> {
    let entries = folder.read_dir();
    let names = entries.and_then(|entries| entries.map(|it| Ok(it?.file_name())).collect());
    names.map_err(|error| text_file::unreadable(&error).in_file(folder))
}

fn read_entry(settings: &mut Settings, source: Source, path: &Path) -> Result<()> {
    if !path.is_dir() {
        return read_file(settings, source, path).map_err(|error| error.in_file(path));
    }
    for name in listing(path)? {
        let (entry, name) = (path.join(&name), name.to_string_lossy());
        let is_variables = match name.rfind('.') {
            Some(dot) => ENDINGS.contains(&&name[dot..]) && !entry.is_dir(),
            None => true,
        };
        if is_variables && !name.starts_with('.') && !name.ends_with('~') {
            read_entry(settings, source, &entry)?;
        }
    }
    Ok(())
}

fn read_file(settings: &mut Settings, source: Source, path: &Path) -> Result<()> {
    let text = text_file::read(path)?;
    if text.starts_with(VAULT) {
        settings.set(source, VAULT, &path.to_string_lossy());
        return Ok(());
    }
    let documents = tree::parse(&text)?;
    documents
        .iter()
        .try_for_each(|document| yaml::read_variables(settings, source, document))
}
