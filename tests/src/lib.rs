//! The rig that end-to-end tests run in.
