//! Remembers which passwords sudo took and which it refused, since each reboot takes a new login.
//!
//! pam_faillock locks an account after three failures, and two hosts often share the count. So a
//! password that failed is never sent again.

use std::collections::{BTreeMap, BTreeSet};

/// Wrong passwords in a row, for one user name on any host, after which no more are asked for.
const MAX_REFUSALS: usize = 2;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Account {
    pub user: String,
    pub host: String,
    pub port: u16,
}

pub(super) struct Passwords {
    accepted: BTreeMap<Account, String>,
    /// Each refused password, with the account that did not take it.
    refused: BTreeSet<(String, Account)>,
    /// The number of refusals since the last success, for each user name.
    refusals: BTreeMap<String, usize>,
}

impl Passwords {
    pub const fn new() -> Self {
        Self { accepted: BTreeMap::new(), refused: BTreeSet::new(), refusals: BTreeMap::new() }
    }

    /// Returns the account's own password, or else one that another host took for the same user name.
    pub fn known(&self, account: &Account) -> Option<String> {
        let mut others = self.accepted.iter().filter(|(other, _)| other.user == account.user);
        let shared = || others.find(|(_, password)| !self.is_refused(password)).map(|(_, password)| password);
        self.accepted.get(account).or_else(shared).cloned()
    }

    pub fn is_refused(&self, password: &str) -> bool {
        self.refused.iter().any(|(refused, _)| refused == password)
    }

    pub fn has_refusals(&self, account: &Account) -> bool {
        self.refusals.contains_key(&account.user)
    }

    pub fn may_try_another(&self, account: &Account) -> bool {
        self.refusals.get(&account.user).is_none_or(|count| *count < MAX_REFUSALS)
    }

    /// An answer can get lost, so a password that is new to the account counts as refused until it is taken.
    pub fn note_sent(&mut self, account: &Account, password: &str) {
        if !self.accepted.contains_key(account) {
            self.refused.insert((password.into(), account.clone()));
        }
    }

    pub fn note_accepted(&mut self, account: &Account, password: &str) {
        self.refused.remove(&(password.into(), account.clone()));
        self.refusals.remove(&account.user);
        self.accepted.insert(account.clone(), password.into());
    }

    pub fn note_refused(&mut self, account: &Account, password: &str) {
        self.refused.insert((password.into(), account.clone()));
        *self.refusals.entry(account.user.clone()).or_default() += 1;
        // One that worked here before has been changed, and probably for the other host too.
        if self.accepted.contains_key(account) {
            self.accepted.retain(|_, accepted| accepted != password);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accounts() -> [Account; 2] {
        ["a", "b"].map(|host| Account { user: "ada".into(), host: host.into(), port: 22 })
    }

    #[test]
    fn a_password_that_only_one_host_takes_stays_with_that_host() {
        let ([first, second], mut passwords) = (accounts(), Passwords::new());
        passwords.note_accepted(&first, "one");
        assert_eq!(passwords.known(&second).as_deref(), Some("one"));
        // No answer comes.
        passwords.note_sent(&second, "one");
        assert_eq!(passwords.known(&second), None);
        passwords.note_refused(&second, "one");
        assert_eq!(passwords.known(&first).as_deref(), Some("one"));
        // The first host reboots, and takes it again.
        passwords.note_accepted(&first, "one");
        assert_eq!(passwords.known(&second), None);
    }

    #[test]
    fn a_password_that_was_changed_is_dropped_for_both_hosts() {
        let (accounts, mut passwords) = (accounts(), Passwords::new());
        accounts.iter().for_each(|account| passwords.note_accepted(account, "old"));
        passwords.note_refused(&accounts[0], "old");
        assert_eq!(accounts.map(|account| passwords.known(&account)), [None, None]);
    }
}
