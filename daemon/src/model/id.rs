//! Item IDs.
//!
//! An ID is a sequence number, which is the item's primary key, and a secret, which makes it unguessable. The number
//! rises with time, so inserts land at the end of every index. Alone it is the handle that observers see.

use std::fmt;
use std::str::FromStr;
use std::sync::atomic::{AtomicI64, Ordering};

use data_encoding::BASE32_DNSSEC;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use subtle::ConstantTimeEq;

use super::Millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ItemId {
    pub seq: i64,
    pub secret: [u8; 12],
}

impl ItemId {
    pub fn handle(seq: i64) -> String {
        BASE32_DNSSEC.encode(&seq.to_be_bytes())
    }

    pub fn parse_handle(text: &str) -> Option<i64> {
        Some(i64::from_be_bytes(BASE32_DNSSEC.decode(text.as_bytes()).ok()?.try_into().ok()?))
    }

    /// Equality that takes the same time however much of a guessed secret is right.
    pub fn matches(&self, other: &Self) -> bool {
        self.seq == other.seq && bool::from(self.secret.ct_eq(&other.secret))
    }
}

impl fmt::Display for ItemId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = [0; 20];
        bytes[..8].copy_from_slice(&self.seq.to_be_bytes());
        bytes[8..].copy_from_slice(&self.secret);
        f.write_str(BASE32_DNSSEC.encode_mut_str(&bytes, &mut [0; 32]))
    }
}

impl FromStr for ItemId {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let bytes = BASE32_DNSSEC.decode(text.as_bytes()).map_err(drop)?;
        let (seq, secret) = bytes.split_first_chunk().ok_or(())?;
        Ok(Self { seq: i64::from_be_bytes(*seq), secret: secret.try_into().map_err(drop)? })
    }
}

/// Makes IDs. A sequence number is 42 bits of milliseconds, 13 of a counter, and 8 of the node's slot.
pub struct Minter(AtomicI64);

impl Minter {
    pub const SLOTS: i64 = 1 << 8;
    /// The start of 2020, which leaves 139 years.
    const EPOCH: Millis = 1_577_836_800_000;

    /// Every number is above `highest`, so a clock that has stepped back repeats none.
    pub fn new(slot: i64, highest: i64) -> Self {
        Self(AtomicI64::new((highest / Self::SLOTS + 1) * Self::SLOTS + slot))
    }

    pub fn slot(&self) -> i64 {
        self.0.load(Ordering::Relaxed) % Self::SLOTS
    }

    pub fn move_to(&self, slot: i64) {
        self.0.update(Ordering::Relaxed, Ordering::Relaxed, |last| (last / Self::SLOTS + 1) * Self::SLOTS + slot);
    }

    /// The least number that holds this time.
    pub fn first_at(time: Millis) -> i64 {
        (time - Self::EPOCH).saturating_mul(1 << 21)
    }

    pub fn mint(&self, now: Millis) -> ItemId {
        let next = |last: i64| (last + Self::SLOTS).max(Self::first_at(now) + last % Self::SLOTS);
        let last = self.0.update(Ordering::Relaxed, Ordering::Relaxed, next);
        ItemId { seq: next(last), secret: rand::random() }
    }
}

/// 128 bits of SHA-256: a name for something that is too long, or too secret, to store.
pub type Digest = [u8; 16];

/// Each part is hashed with its length, so no two lists of parts share a digest.
pub fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Digest {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_be_bytes());
        hasher.update(part);
    }
    let full = hasher.finalize();
    std::array::from_fn(|at| full[at])
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn numbers_rise_and_keep_their_slot_whatever_the_clock_does(
            slot in 0..Minter::SLOTS,
            clock in proptest::collection::vec(1_700_000_000_000i64..1_700_000_000_004, 1..50),
        ) {
            let minter = Minter::new(slot, 0);
            let ids: Vec<_> = clock.into_iter().map(|now| minter.mint(now)).collect();
            assert!(ids.is_sorted_by(|a, b| a.seq < b.seq && a.to_string() < b.to_string()));
            for id in ids {
                assert_eq!(id.seq % Minter::SLOTS, slot);
                assert_eq!(id.to_string().to_uppercase().parse(), Ok(id));
                assert_eq!(ItemId::parse_handle(&ItemId::handle(id.seq)), Some(id.seq));
                assert!(ItemId::handle(id.seq).parse::<ItemId>().is_err());
            }
        }
    }
}
