//! The two directions of the link, and arrays that have a value for each.

use std::ops::{Index, IndexMut};

/// One direction, as the simulated machine sees it. It indexes an array of two.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OneWay {
    Rx,
    Tx,
}

pub const DIRECTIONS: [OneWay; 2] = [OneWay::Rx, OneWay::Tx];

impl<T> Index<OneWay> for [T; 2] {
    type Output = T;

    fn index(&self, direction: OneWay) -> &T {
        &self[direction as usize]
    }
}

impl<T> IndexMut<OneWay> for [T; 2] {
    fn index_mut(&mut self, direction: OneWay) -> &mut T {
        &mut self[direction as usize]
    }
}
