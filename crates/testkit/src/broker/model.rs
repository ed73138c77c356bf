//! Random calls, checked against plain FIFO queues.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use fastrand::Rng;
use taskplane_core::{InvocationId, TaskName};

use super::rig::*;

/// `None` is the global queue.
type Queue = Option<TaskName>;

#[derive(Default)]
struct Model {
    /// The queues that hold something.
    queues: BTreeMap<Queue, VecDeque<InvocationId>>,
    /// For each queue, those that were waiting at its last turn, and so go before its next one.
    owed: BTreeMap<Queue, BTreeSet<Queue>>,
}

impl Model {
    fn count(&self, name: Option<&TaskName>) -> usize {
        let asked = |(queue, _): &(&Queue, _)| name.is_none() || queue.as_ref() == name;
        self.queues.iter().filter(asked).map(|(_, ids)| ids.len()).sum()
    }

    /// Checks one retrieval that may take from the `eligible` queues, and answers which it chose.
    fn take(&mut self, taken: Option<InvocationId>, eligible: impl Fn(&Queue) -> bool) -> Queue {
        let mut heads: Vec<_> = self.queues.iter().filter(|(queue, _)| eligible(queue)).collect();
        if heads.first().is_some_and(|(queue, _)| queue.is_none()) {
            heads.truncate(1);
        }
        let Some((queue, _)) = heads.iter().find(|(_, ids)| ids.front() == taken.as_ref()) else {
            assert!(heads.is_empty() && taken.is_none(), "{taken:?} heads none of {heads:?}");
            return None;
        };
        let queue = Queue::clone(queue);
        let ids = self.queues.get_mut(&queue).unwrap();
        ids.pop_front();
        if ids.is_empty() {
            self.empty(&queue);
        }
        queue
    }

    fn take_in_turn(&mut self, taken: Option<InvocationId>) {
        let owed_before = self.owed.clone();
        let queue @ Some(_) = self.take(taken, |_| true) else { return };
        let passed = owed_before.get(&queue).filter(|passed| !passed.is_empty());
        assert_eq!(passed, None, "{queue:?} had two turns while others had none");
        self.settle(&queue);
        let waiting = self.queues.keys().filter(|&other| *other != queue).cloned().collect();
        self.owed.insert(queue, waiting);
    }

    fn settle(&mut self, queue: &Queue) {
        self.owed.values_mut().for_each(|waiting| _ = waiting.remove(queue));
    }

    fn empty(&mut self, queue: &Queue) -> Vec<InvocationId> {
        self.settle(queue);
        self.queues.remove(queue).unwrap_or_default().into()
    }
}

pub async fn random_calls_agree_with_a_simple_model(fixture: Fixture) {
    for seed in 0..3 {
        // The test harness shows this only if the case fails.
        println!("seed {seed}");
        let (broker, mut model, mut rng) =
            (fixture.start().await, Model::default(), Rng::with_seed(seed));
        for _ in 0..200 {
            step(&broker, &mut model, &mut rng).await;
        }
        for id in broker.drain(None).await {
            model.take_in_turn(Some(id));
        }
        assert_eq!(model.count(None), 0);
    }
}

async fn step(broker: &Rig, model: &mut Model, rng: &mut Rng) {
    let name = rng.choice(names(["a", "b", "go::a", "go::b", "py::a"])).unwrap();
    let queue = Some(name.clone());
    match rng.u8(..100) {
        0..40 => {
            let like = if rng.u8(..8) == 0 { to_global() } else { to(&name) };
            let ids = broker.fill_like(like.clone(), rng.usize(1..5)).await;
            model.queues.entry(like.queue).or_default().extend(ids);
        }
        40..55 => model.take_in_turn(broker.next(None).await),
        55..67 => {
            let max = rng.usize(1..7);
            let mut taken = broker.take(max, None).await.into_iter();
            (0..max).for_each(|_| model.take_in_turn(taken.next()));
        }
        67..77 => {
            model.take(broker.next(Some(&name)).await, |other| *other == queue);
            model.owed.clear();
        }
        77..87 => {
            let language = name.language();
            let taken = broker.retrieve_invocation_for_language(language).await.unwrap();
            model.take(taken, |other| other.as_ref().is_none_or(|it| it.language() == language));
            model.owed.clear();
        }
        87..94 => {
            let scope = queue.as_ref().filter(|_| rng.bool());
            broker.counts_to(scope, model.count(scope)).await;
        }
        94..97 => {
            let (mut worker, ids) = (broker.worker(&[&name]).await, model.empty(&queue));
            let deliveries = worker.exactly(ids.len()).await;
            assert_eq!(sorted(ids_of(&deliveries)), ids);
            broker.ack_all(&deliveries).await;
            worker.close().await;
        }
        97..99 => {
            broker.purge(Some(&name)).await.unwrap();
            model.empty(&queue);
        }
        _ => {
            broker.purge(None).await.unwrap();
            *model = Model::default();
        }
    }
}
