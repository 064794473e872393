//! A set-associative cache that evicts the least recently used entry of a set.

pub const WAYS: usize = 8;
/// A 1 in every byte. Multiplying a byte by it repeats that byte eight times.
const EACH_BYTE: u64 = u64::MAX / 255;
const NO_ENTRY: (u64, u32) = (u64::MAX, 0);

/// Entries never move. Instead `fingerprints` and `ways` each list them, a byte for each entry, with the most
/// recently used in the lowest byte. Searching and reordering a set then take a few register operations.
#[derive(Clone, Copy)]
struct Set {
    /// A copy of the most recently used entry. Most hits are on it, and change nothing.
    front: (u64, u32),
    /// The low seven bits of each tag, with the top bit set. A vacant way has 0.
    fingerprints: u64,
    /// The index of each in `entries`.
    ways: u64,
    /// Each tag, with its value.
    entries: [(u64, u32); WAYS],
}

pub struct Cache {
    sets: Box<[Set]>,
    is_empty: bool,
}

fn fingerprint(tag: u64) -> u64 {
    tag & 127 | 128
}

impl Set {
    /// Returns the tag's position in the lists, as a shift in bits, and its value.
    #[inline(always)]
    fn find(&self, tag: u64) -> Option<(u32, u32)> {
        let differences = self.fingerprints ^ (fingerprint(tag) * EACH_BYTE);
        // This sets the top bit of each zero byte. It can also set that of the next byte, so each tag is checked.
        let mut matches = differences.wrapping_sub(EACH_BYTE) & !differences & (EACH_BYTE << 7);
        while matches != 0 {
            let shift = matches.trailing_zeros() - 7;
            let (cached, value) = self.entries[(self.ways >> shift) as usize % WAYS];
            if cached == tag {
                return Some((shift, value));
            }
            matches &= matches - 1;
        }
        None
    }
}

/// Moves the byte at `shift` to the lowest place of a list.
fn to_front(list: u64, shift: u32) -> u64 {
    let below = (1 << shift) - 1;
    list & (!below << 8) | (list & below) << 8 | list >> shift & 255
}

/// Moves the byte at `shift` to the highest place.
fn to_back(list: u64, shift: u32) -> u64 {
    let below = (1 << shift) - 1;
    list & below | list >> 8 & !below | list >> shift << 56
}

impl Cache {
    pub fn new(entries: u32) -> Self {
        let empty =
            Set { front: NO_ENTRY, fingerprints: 0, ways: 0x0706_0504_0302_0100, entries: [NO_ENTRY; WAYS] };
        Self { sets: vec![empty; (entries as usize / WAYS).max(1)].into(), is_empty: true }
    }

    /// Returns a tag's set, by a hash. The vendors' indexing is not known, and with a plain one the misses would
    /// depend on lucky addresses.
    #[inline(always)]
    fn set(&mut self, tag: u64) -> &mut Set {
        let hash = tag.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let index = (hash * self.sets.len() as u64) >> 32;
        &mut self.sets[index as usize]
    }

    /// Finds only the most recently used entry of each set, and is quick.
    #[inline(always)]
    pub fn get_recent(&mut self, tag: u64) -> Option<u32> {
        let (cached, value) = self.set(tag).front;
        (cached == tag).then_some(value)
    }

    #[inline(always)]
    pub fn get(&mut self, tag: u64) -> Option<u32> {
        let set = self.set(tag);
        let (shift, value) = set.find(tag)?;
        set.fingerprints = to_front(set.fingerprints, shift);
        set.ways = to_front(set.ways, shift);
        set.front = (tag, value);
        Some(value)
    }

    /// Replaces the least recently used entry of the tag's set. The tag must not be in the cache.
    #[inline(always)]
    pub fn insert(&mut self, tag: u64, value: u32) {
        self.is_empty = false;
        let set = self.set(tag);
        set.fingerprints = set.fingerprints << 8 | fingerprint(tag);
        set.ways = set.ways.rotate_left(8);
        set.entries[set.ways as usize % WAYS] = (tag, value);
        set.front = (tag, value);
    }

    /// Returns true if the tag was there.
    #[inline(always)]
    pub fn remove(&mut self, tag: u64) -> bool {
        let set = self.set(tag);
        let Some((shift, _)) = set.find(tag) else { return false };
        set.fingerprints = to_back(set.fingerprints, shift) & u64::MAX >> 8;
        set.ways = to_back(set.ways, shift);
        set.front = NO_ENTRY;
        true
    }

    #[inline]
    pub fn clear(&mut self) {
        if !std::mem::replace(&mut self.is_empty, true) {
            for set in &mut self.sets {
                set.fingerprints = 0;
                set.front = NO_ENTRY;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_behaves_as_a_list_in_order_of_use() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut cache = Cache::new(WAYS as u32);
        let mut list = Vec::<(u64, u32)>::new();
        for step in 0..200_000 {
            // Few tags are in use at a time, so that some hit. There are many in all, so that fingerprints collide.
            let tag = rng.u64(..14) * (1 + u64::from(step) / 100);
            let cached = list.iter().position(|(cached, _)| *cached == tag).map(|index| list.remove(index).1);
            match rng.u8(..100) {
                0 => {
                    cache.clear();
                    list.clear();
                }
                1..20 => assert_eq!(cache.remove(tag), cached.is_some()),
                _ => {
                    assert_eq!(cache.get_recent(tag).or_else(|| cache.get(tag)), cached);
                    if cached.is_none() {
                        cache.insert(tag, step);
                    }
                    list.insert(0, (tag, cached.unwrap_or(step)));
                    list.truncate(WAYS);
                }
            }
        }
    }
}
