use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex. No critical section here leaves its data half changed, so poison is ignored.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
