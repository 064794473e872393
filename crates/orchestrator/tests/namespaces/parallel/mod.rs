//! The tests that check no rate and no CPU load, and that pace their traffic. `scripts/test` runs several
//! of them at once. All others run one at a time, because every namespace shares the machine's CPUs.

mod doctor;
mod firewalls;
mod growth;
mod logins;
mod recovery;
mod refusals;
mod restoring;
mod state_folder;
mod tuning;
