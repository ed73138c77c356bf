//! Wake-ups for those who watch a task or a control record.

use std::borrow::Borrow;
use std::hash::Hash;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Poll};

use dashmap::DashMap;
use foldhash::fast::RandomState;
use futures_util::Stream;
use futures_util::task::AtomicWaker;
use taskplane_core::store::Changes;

/// What changed, or how much a watcher wants to hear. `Events` includes `Record`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Detail {
    Record,
    Events,
}

/// The live watches, by what they watch.
pub(crate) struct Watchers<K> {
    signals: DashMap<K, Vec<Arc<Signal>>, RandomState>,
    /// While it is 0, a write need not look at the map.
    live: AtomicUsize,
}

struct Signal {
    wants: Detail,
    raised: AtomicBool,
    waker: AtomicWaker,
}

impl<K: Clone + Eq + Hash + Send + Sync + 'static> Watchers<K> {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self { signals: DashMap::default(), live: AtomicUsize::new(0) })
    }

    pub(crate) fn watch(self: &Arc<Self>, key: K, wants: Detail) -> Changes {
        let signal = Arc::new(Signal { wants, raised: false.into(), waker: AtomicWaker::new() });
        self.live.fetch_add(1, SeqCst);
        self.signals.entry(key.clone()).or_default().push(Arc::clone(&signal));
        Box::pin(Watching { watchers: Arc::clone(self), key, signal })
    }

    /// Call it after the change can be read.
    pub(crate) fn wake<Q: Eq + Hash + ?Sized>(&self, key: &Q, changed: Detail)
    where
        K: Borrow<Q>,
    {
        if self.live.load(SeqCst) == 0 {
            return;
        }
        // A waker is foreign code and may drop a watch, so it runs with the map unlocked.
        let wakers: Vec<_> = match self.signals.get(key) {
            None => return,
            Some(signals) => signals
                .iter()
                .filter(|signal| signal.wants >= changed && !signal.raised.swap(true, SeqCst))
                .filter_map(|signal| signal.waker.take())
                .collect(),
        };
        wakers.into_iter().for_each(std::task::Waker::wake);
    }
}

struct Watching<K: Eq + Hash> {
    watchers: Arc<Watchers<K>>,
    key: K,
    signal: Arc<Signal>,
}

impl<K: Eq + Hash> Stream for Watching<K> {
    type Item = ();

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<()>> {
        self.signal.waker.register(context.waker());
        if self.signal.raised.swap(false, SeqCst) { Poll::Ready(Some(())) } else { Poll::Pending }
    }
}

impl<K: Eq + Hash> Drop for Watching<K> {
    fn drop(&mut self) {
        self.watchers.signals.remove_if_mut(&self.key, |_, signals| {
            signals.retain(|signal| !Arc::ptr_eq(signal, &self.signal));
            signals.is_empty()
        });
        self.watchers.live.fetch_sub(1, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, StreamExt};

    use super::*;

    #[test]
    fn a_dropped_watch_leaves_nothing_behind_and_spares_the_others() {
        let watchers = Watchers::new();
        let (first, mut second) =
            (watchers.watch(7, Detail::Record), watchers.watch(7, Detail::Record));
        drop(first);
        watchers.wake(&7, Detail::Record);
        assert_eq!(second.next().now_or_never(), Some(Some(())));
        drop(second);
        assert_eq!((watchers.signals.len(), watchers.live.load(SeqCst)), (0, 0));
    }
}
