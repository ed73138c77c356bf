//! A subscription whose calls pass through [`Faults`].

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use taskplane_core::broker::{Delivery, Demand, Subscription};
use taskplane_core::{BackendError, Broker};

use super::{Call, Fault, Faults, Method};

pub(super) struct FaultySubscription {
    source: Source,
    faults: Faults,
}

/// The real subscription, and what it has leased but the caller has not yet been given.
struct Source {
    inner: Box<dyn Subscription>,
    broker: Arc<dyn Broker>,
    /// Kept here rather than in the call, so that dropping the call loses nothing.
    on_the_way: Vec<Delivery>,
}

impl FaultySubscription {
    pub(super) fn new(
        inner: Box<dyn Subscription>,
        broker: Arc<dyn Broker>,
        faults: Faults,
    ) -> Self {
        Self { source: Source { inner, broker, on_the_way: Vec::new() }, faults }
    }
}

impl Source {
    /// Returns once something within `demand` is on the way.
    async fn fill(&mut self, demand: &Demand, faults: &Faults) -> Result<(), BackendError> {
        if !fits(&self.on_the_way, demand) {
            self.hand_back().await?;
        }
        while self.on_the_way.is_empty() {
            if let Some(leased) = faults.unless_frozen(self.inner.lease(demand)).await {
                self.on_the_way = leased?;
            }
        }
        Ok(())
    }

    async fn hand_back(&mut self) -> Result<(), BackendError> {
        while let Some(delivery) = self.on_the_way.pop() {
            self.broker.release(&delivery).await?;
        }
        Ok(())
    }
}

fn fits(deliveries: &[Delivery], demand: &Demand) -> bool {
    let from = |name| deliveries.iter().filter(|held| held.queue.as_ref() == Some(name)).count();
    deliveries.len() <= demand.max && demand.caps.iter().all(|(name, &cap)| from(name) <= cap)
}

#[async_trait]
impl Subscription for FaultySubscription {
    fn lease_time(&self) -> Duration {
        self.source.inner.lease_time()
    }

    async fn lease(&mut self, demand: &Demand) -> Result<Vec<Delivery>, BackendError> {
        let Self { source, faults } = self;
        let call = Call::new(Method::Lease);
        let fault = faults.send(call).await;
        let effect = async {
            source.fill(demand, faults).await?;
            if matches!(fault, Fault::LoseReply | Fault::Duplicate) {
                source.on_the_way.clear();
            }
            if fault == Fault::Duplicate {
                source.fill(demand, faults).await?;
            }
            Ok(())
        };
        faults.answer(call, fault, effect).await?;
        Ok(mem::take(&mut source.on_the_way))
    }

    async fn close(self: Box<Self>) -> Result<(), BackendError> {
        let source = Arc::new(Mutex::new(Some(self.source)));
        let close = |source: Arc<Mutex<Option<Source>>>, ()| async move {
            let Some(mut source) = source.lock().take() else { return Ok(()) };
            source.hand_back().await?;
            source.inner.close().await
        };
        self.faults.run(Call::new(Method::Close), &source, (), close).await
    }
}
