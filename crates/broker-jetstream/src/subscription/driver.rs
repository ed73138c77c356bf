//! The I/O of a subscription.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{Message, Subscriber};
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use taskplane_core::{BackendError, CancellationToken};
use tokio::sync::broadcast;
use tokio::time::{Instant, sleep, timeout};

use super::SubscriptionState;
use super::feed::Order;
use crate::backend::Backend;
use crate::consumers::Consumer;
use crate::consumers::notices::{self, Notice, RECHECK, backoff};
use crate::delivery::pull::LARGEST_BATCH;
use crate::delivery::receipt::{HAND_BACK, Receipt};
use crate::format::lane::{Lane, Queue};
use crate::format::layout::consumer_name;

/// How long closing waits for what is on its way.
const LAST_CALL: Duration = Duration::from_secs(1);

/// What a slow step that ran beside the driver's loop has found.
enum Found {
    Consumer(Lane, Result<Arc<Consumer>, BackendError>),
    Lanes(Result<Vec<Lane>, BackendError>),
}

pub(super) struct Driver {
    backend: Arc<Backend>,
    shared: Arc<SubscriptionState>,
    queues: Arc<[Queue]>,
    answers: Subscriber,
    notices: broadcast::Receiver<Notice>,
    background: FuturesUnordered<BoxFuture<'static, Found>>,
    recheck: Instant,
}

impl Driver {
    pub(super) fn new(
        backend: Arc<Backend>,
        shared: Arc<SubscriptionState>,
        queues: Vec<Queue>,
        answers: Subscriber,
        notices: broadcast::Receiver<Notice>,
    ) -> Self {
        let (background, recheck) = (FuturesUnordered::new(), Instant::now() + RECHECK);
        Self { backend, shared, queues: queues.into(), answers, notices, background, recheck }
    }

    pub(super) async fn run(mut self, closed: CancellationToken) -> Result<(), BackendError> {
        let (mut nap, mut closed) = (pin!(sleep(Duration::ZERO)), pin!(closed.cancelled()));
        loop {
            tokio::select! {
                biased;
                () = &mut closed => return self.close().await,
                notice = notices::next(&mut self.notices) => self.heed(notice),
                Some(found) = self.background.next() => self.use_found(found),
                Some(answer) = self.answers.next() => self.receive(answer).await,
                () = self.shared.wake_driver.notified() => {}
                () = &mut nap => {}
            }
            let wake = Instant::now() + self.step().await;
            if nap.is_elapsed() || wake < nap.deadline() {
                nap.as_mut().reset(wake);
            }
        }
    }

    /// Carries out what the prefetch orders, and returns how long the next step can wait.
    async fn step(&mut self) -> Duration {
        let now = Instant::now();
        let (orders, can_answer, nap) = {
            let mut prefetch = self.shared.prefetch.lock();
            (prefetch.step(now), prefetch.can_answer(now), prefetch.longest_nap())
        };
        if can_answer {
            self.shared.wake_worker.notify_one();
        }
        for order in orders {
            match order {
                // What cannot be sent is as good as lost on the way, and is noticed like that.
                Order::Send { subject, reply, payload } => {
                    drop(self.backend.send(subject, reply, payload).await);
                }
                Order::Reconnect { lane, pause } => {
                    self.backend.forget(&lane);
                    self.look_up(lane, pause);
                }
            }
        }
        if now >= self.recheck {
            self.recheck = now + RECHECK;
            let (backend, queues) = (self.backend.clone(), self.queues.clone());
            self.background
                .push(async move { Found::Lanes(backend.lanes_of(&queues).await) }.boxed());
        }
        nap
    }

    /// Takes `first` and all that has come with it.
    async fn receive(&mut self, first: Message) {
        let mut messages = vec![first];
        while messages.len() < LARGEST_BATCH
            && let Some(Some(message)) = self.answers.next().now_or_never()
        {
            messages.push(message);
        }
        self.set_own_leases(&messages).await;
        let unreadable = {
            let (mut prefetch, now) = (self.shared.prefetch.lock(), Instant::now());
            let receive = |message| prefetch.receive(&message, now).err().map(|why| (message, why));
            messages.into_iter().filter_map(receive).collect()
        };
        self.backend.set_aside(unreadable).await;
    }

    /// Replaces the consumer's ack-wait by this subscription's lease. That has to be on the wire
    /// before the worker can release the delivery, or die of it.
    async fn set_own_leases(&mut self, messages: &[Message]) {
        let receipts: Vec<Receipt> = {
            let prefetch = self.shared.prefetch.lock();
            if !prefetch.has_own_leases() {
                return;
            }
            messages.iter().filter_map(|message| prefetch.needs_own_lease(message)).collect()
        };
        if receipts.is_empty() {
            return;
        }
        self.backend.nak_pause.wait().await;
        for receipt in receipts {
            let renewal = receipt.renewal();
            drop(self.backend.send(receipt.reply, None, renewal).await);
        }
        drop(timeout(LAST_CALL, self.backend.connection.client().flush()).await);
    }

    fn heed(&mut self, notice: Notice) {
        let now = Instant::now();
        match notice {
            Notice::Lane(lane) => self.serve(lane),
            Notice::Purged { queue, last } => {
                self.shared.prefetch.lock().purge(queue.as_ref(), last)
            }
            Notice::Reset(consumer) => self.shared.prefetch.lock().reset(Some(&consumer), now),
            Notice::Disrupted => {
                self.shared.prefetch.lock().reset(None, now);
                self.recheck = now;
            }
        }
    }

    fn serve(&self, lane: Lane) {
        if self.shared.prefetch.lock().lacks(&self.backend.config.group, &lane) {
            self.look_up(lane, Duration::ZERO);
        }
    }

    fn look_up(&self, lane: Lane, pause: Duration) {
        let backend = self.backend.clone();
        self.background.push(Box::pin(async move {
            if !pause.is_zero() {
                sleep(pause).await;
            }
            let consumer = backend.consumer(&lane).await;
            Found::Consumer(lane, consumer)
        }));
    }

    fn use_found(&mut self, found: Found) {
        let now = Instant::now();
        let error = match found {
            Found::Lanes(Ok(lanes)) => return lanes.into_iter().for_each(|lane| self.serve(lane)),
            Found::Consumer(_, Ok(consumer)) => {
                return self.shared.prefetch.lock().connect(consumer, now);
            }
            Found::Lanes(Err(error)) => error,
            Found::Consumer(lane, Err(error)) => {
                let name = consumer_name(&self.backend.config.group, &lane);
                if self.shared.prefetch.lock().reconnect_failed(&name, &error) {
                    return;
                }
                error
            }
        };
        tracing::debug!(%error, "could not look for new lanes");
        self.recheck = self.recheck.min(now + backoff(5));
    }

    async fn close(mut self) -> Result<(), BackendError> {
        self.backend.connection.check_connected()?;
        self.shared.prefetch.lock().begin_closing(Instant::now());
        self.step().await;
        let quiet = async {
            while !self.shared.prefetch.lock().is_quiet()
                && let Some(answer) = self.answers.next().await
            {
                self.receive(answer).await;
            }
        };
        drop(timeout(LAST_CALL, quiet).await);
        // The standing pulls end with the inbox, or they would take what is handed back.
        if let Ok(Ok(())) = timeout(LAST_CALL, self.answers.unsubscribe()).await {
            while let Some(answer) = self.answers.next().await {
                self.receive(answer).await;
            }
        }
        let held = self.shared.prefetch.lock().surrender(Instant::now());
        self.backend.settle_all(held, HAND_BACK).await?;
        // A round trip, after which the server has every acknowledgement sent before.
        self.backend.connection.ping().await
    }
}
