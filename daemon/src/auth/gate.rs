//! Shares out costly checks, so that a flood of wrong credentials takes neither all the memory nor all the turns.
//!
//! A check queues first behind others of the same name from the same address, then behind others from that address,
//! and only then with everyone. So a flood holds only a few places in the line that another address waits in, and one
//! name's flood only one. Names and addresses are hashed to a fixed number of lines, so there is nothing to grow.

use std::hash::{BuildHasher, Hash, RandomState};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Refusal;

const LINES: usize = 64;
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Gate {
    hasher: RandomState,
    by_name: [Arc<Semaphore>; LINES],
    by_address: [Arc<Semaphore>; LINES],
    everyone: Arc<Semaphore>,
}

pub type Turn = [OwnedSemaphorePermit; 3];

impl Gate {
    /// `width` checks run at once, and half of them may be for one address.
    pub fn new(width: usize) -> Self {
        let line = |width| Arc::new(Semaphore::new(width));
        Self {
            hasher: RandomState::new(),
            by_name: std::array::from_fn(|_| line(1)),
            by_address: std::array::from_fn(|_| line(width.div_ceil(2))),
            everyone: line(width),
        }
    }

    pub async fn turn(&self, address: IpAddr, name: &[u8]) -> Result<Turn, Refusal> {
        let join = async |line: &Arc<Semaphore>| line.clone().acquire_owned().await.ok();
        let (by_name, by_address) = (self.line((address, name)), self.line(address));
        let turn = async {
            Some([
                join(&self.by_name[by_name]).await?,
                join(&self.by_address[by_address]).await?,
                join(&self.everyone).await?,
            ])
        };
        tokio::time::timeout(PATIENCE, turn).await.ok().flatten().ok_or(Refusal::Unavailable)
    }

    fn line(&self, key: impl Hash) -> usize {
        self.hasher.hash_one(key) as usize % LINES
    }
}
