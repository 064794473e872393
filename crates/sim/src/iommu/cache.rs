//! A set-associative cache that evicts the least recently used entry of a set.

pub const WAYS: usize = 8;
const EACH_BYTE: u64 = u64::MAX / 255;
const NO_ENTRY: (u64, u32) = (u64::MAX, 0);

/// Entries stay in their ways. Two words list them a byte each, the most recently used lowest, so that
/// searching and reordering a set take a few register operations.
#[derive(Clone, Copy)]
struct Set {
    /// A copy of the most recently used entry. Most hits are on it, and change nothing.
    front: (u64, u32),
    /// Seven bits of each tag under a set top bit; 0 for a vacant way.
    prints: u64,
    ways: u64,
    entries: [(u64, u32); WAYS],
}

pub struct Cache {
    sets: Box<[Set]>,
    is_empty: bool,
}

fn print(tag: u64) -> u64 {
    tag & 127 | 128
}

impl Set {
    /// Where the tag is in the lists, in bits, and its value.
    #[inline(always)]
    fn find(&self, tag: u64) -> Option<(u32, u32)> {
        let differences = self.prints ^ (print(tag) * EACH_BYTE);
        // The top bit of each zero byte, and at times of one above it.
        let mut matches = differences.wrapping_sub(EACH_BYTE) & !differences & (EACH_BYTE << 7);
        while matches != 0 {
            let shift = matches.trailing_zeros() - 7;
            let (held, value) = self.entries[(self.ways >> shift) as usize % WAYS];
            if held == tag {
                return Some((shift, value));
            }
            matches &= matches - 1;
        }
        None
    }
}

fn to_front(list: u64, shift: u32) -> u64 {
    let below = (1 << shift) - 1;
    list & (!below << 8) | (list & below) << 8 | list >> shift & 255
}

fn to_back(list: u64, shift: u32) -> u64 {
    let below = (1 << shift) - 1;
    list & below | list >> 8 & !below | list >> shift << 56
}

impl Cache {
    pub fn new(entries: u32) -> Self {
        let empty =
            Set { front: NO_ENTRY, prints: 0, ways: 0x0706_0504_0302_0100, entries: [NO_ENTRY; WAYS] };
        Self { sets: vec![empty; (entries as usize / WAYS).max(1)].into(), is_empty: true }
    }

    /// Hashed, since the vendors' indexing is not known and a plain one would reward luck in the layout.
    #[inline(always)]
    fn set(&mut self, tag: u64) -> &mut Set {
        let hash = tag.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let index = (hash * self.sets.len() as u64) >> 32;
        &mut self.sets[index as usize]
    }

    /// Finds only the most recently used entry of each set, and is quick.
    #[inline(always)]
    pub fn get_recent(&mut self, tag: u64) -> Option<u32> {
        let (held, value) = self.set(tag).front;
        (held == tag).then_some(value)
    }

    #[inline(always)]
    pub fn get(&mut self, tag: u64) -> Option<u32> {
        let set = self.set(tag);
        let (shift, value) = set.find(tag)?;
        (set.prints, set.ways) = (to_front(set.prints, shift), to_front(set.ways, shift));
        set.front = (tag, value);
        Some(value)
    }

    /// For a tag that has just missed.
    #[inline(always)]
    pub fn insert(&mut self, tag: u64, value: u32) {
        self.is_empty = false;
        let set = self.set(tag);
        (set.prints, set.ways) = (set.prints << 8 | print(tag), set.ways.rotate_left(8));
        set.entries[set.ways as usize % WAYS] = (tag, value);
        set.front = (tag, value);
    }

    #[inline(always)]
    pub fn remove(&mut self, tag: u64) {
        let set = self.set(tag);
        if let Some((shift, _)) = set.find(tag) {
            (set.prints, set.ways) = (to_back(set.prints, shift) & u64::MAX >> 8, to_back(set.ways, shift));
            set.front = NO_ENTRY;
        }
    }

    #[inline]
    pub fn clear(&mut self) {
        if !std::mem::replace(&mut self.is_empty, true) {
            self.sets.iter_mut().for_each(|set| (set.prints, set.front) = (0, NO_ENTRY));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_behaves_as_a_list_in_order_of_use() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut cache, mut list) = (Cache::new(WAYS as u32), Vec::<(u64, u32)>::new());
        for step in 0..200_000 {
            // Few tags at a time, for hits; many in all, for equal prints.
            let tag = rng.u64(..14) * (1 + u64::from(step) / 100);
            let held = list.iter().position(|(held, _)| *held == tag).map(|index| list.remove(index).1);
            match rng.u8(..100) {
                0 => {
                    cache.clear();
                    list.clear();
                }
                1..20 => cache.remove(tag),
                _ => {
                    assert_eq!(cache.get_recent(tag).or_else(|| cache.get(tag)), held);
                    if held.is_none() {
                        cache.insert(tag, step);
                    }
                    list.insert(0, (tag, held.unwrap_or(step)));
                    list.truncate(WAYS);
                }
            }
        }
    }
}
