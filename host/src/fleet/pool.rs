//! Hosts that stay connected between uses, as many as there is room for.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

use crate::Host;

/// Keeps a [`Host`] for each key, so that its users share connections and find them warm.
///
/// ```
/// # use bsup_host::{Host, fleet::Pool};
/// let mut pool = Pool::new(|wanted| wanted.min(1));
/// pool.lend(&"a", Host::local);
/// pool.lend(&"b", Host::local);
/// assert_eq!(pool.make_room(), [""; 0]); // Both are in use.
/// pool.give_back(&"a");
/// assert_eq!(pool.make_room(), ["a"]);
/// ```
#[derive(Debug)]
pub struct Pool<K> {
    hosts: HashMap<K, PooledHost>,
    /// The keys that nobody is using, by when they were given back.
    idle: BTreeMap<u64, K>,
    returns: u64,
    room_for: fn(usize) -> usize,
}

#[derive(Debug)]
struct PooledHost {
    host: Host,
    users: usize,
    last_return: u64,
}

impl<K: Clone + Eq + Hash> Pool<K> {
    /// An empty pool. `room_for` says how many of a wanted number of hosts can be connected at once.
    pub fn new(room_for: fn(usize) -> usize) -> Self {
        Self {
            hosts: HashMap::new(),
            idle: BTreeMap::new(),
            returns: 0,
            room_for,
        }
    }

    /// The host for `key`, which `make` gives if there is none. It stays until it is given back.
    pub fn lend(&mut self, key: &K, make: impl FnOnce() -> Host) -> Host {
        let entry = self.hosts.entry(key.clone()).or_insert_with(|| PooledHost {
            host: make(),
            users: 0,
            last_return: 0,
        });
        self.idle.remove(&entry.last_return);
        entry.users += 1;
        entry.host.clone()
    }

    /// Ends one use of `key`'s host.
    pub fn give_back(&mut self, key: &K) {
        if let Some(entry) = self.hosts.get_mut(key).filter(|entry| entry.users > 0) {
            self.returns += 1;
            (entry.users, entry.last_return) = (entry.users - 1, self.returns);
            if entry.users == 0 {
                self.idle.insert(self.returns, key.clone());
            }
        }
    }

    /// Drops the hosts that have been idle longest until the rest fit, and returns their keys.
    pub fn make_room(&mut self) -> Vec<K> {
        let excess = (self.room_for)(self.hosts.len())..self.hosts.len();
        let oldest = excess.map_while(|_| self.idle.pop_first().map(|(_, key)| key));
        oldest.inspect(|key| _ = self.hosts.remove(key)).collect()
    }
}
