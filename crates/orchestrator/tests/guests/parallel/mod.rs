//! The tests that mostly reboot or rebind one guest, which keeps about one CPU busy, and that check no time
//! and no rate. `scripts/test` runs two of them at once.

mod disk;
mod live;
mod loaders;
mod recovery;
