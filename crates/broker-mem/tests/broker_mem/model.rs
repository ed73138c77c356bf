//! Random routes, leases, delays and purges under paused time, checked against one flat list.

use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use taskplane_broker_mem::MemBroker;
use taskplane_core::broker::{
    Delivery, Demand, LaneStats, Lease, QueueStats, Route, Subscribe, Subscription,
};
use taskplane_core::{Broker, Clock, InvocationId, Priority, TaskName, Timestamp};

struct Message {
    route: Route,
    ready_at: Timestamp,
    deliveries: u32,
    /// The length and the end of its latest lease, unless that was released.
    lease: Option<(Duration, Timestamp)>,
}

impl Message {
    fn is_leased(&self, now: Timestamp) -> bool {
        self.lease.is_some_and(|(_, until)| until > now)
    }

    fn is_ready(&self, now: Timestamp) -> bool {
        self.ready_at <= now && !self.is_leased(now)
    }

    fn shares_a_line_with(&self, other: &Self) -> bool {
        let (a, b) = (&self.route, &other.route);
        (&a.queue, a.priority, &a.principal) == (&b.queue, b.priority, &b.principal)
    }
}

struct World {
    rng: Rng,
    /// How many there are in each language.
    names: u8,
    clock: Clock,
    broker: MemBroker,
    /// In the order of routing.
    messages: Vec<Message>,
    workers: Vec<(Subscribe, Box<dyn Subscription>)>,
    /// Stale ones too.
    deliveries: Vec<Delivery>,
}

impl World {
    fn name(&mut self) -> TaskName {
        let (language, number) = (self.rng.choice(["", "go::"]), self.rng.u8(..self.names));
        format!("{}q{number}", language.unwrap()).parse().unwrap()
    }

    fn maybe_name(&mut self) -> Option<TaskName> {
        (self.rng.u8(..5) > 0).then(|| self.name())
    }

    fn seconds(&mut self) -> Duration {
        Duration::from_secs(self.rng.u64(1..8))
    }

    fn ready(&self) -> impl Iterator<Item = &Message> {
        self.messages.iter().filter(|message| message.is_ready(self.clock.now()))
    }

    /// Checks that `id` is ready and first in its line, and answers where it is in the list.
    fn first_in_line(&self, id: InvocationId) -> usize {
        let at = self.messages.iter().position(|it| it.route.invocation == id).unwrap();
        let line = self.ready().filter(|other| other.shares_a_line_with(&self.messages[at]));
        assert_eq!(line.min_by_key(|it| it.ready_at).map(|it| it.route.invocation), Some(id));
        at
    }

    async fn route(&mut self) {
        let mut route = Route::global(InvocationId::new());
        route.queue = self.maybe_name();
        route.priority = *self.rng.choice(Priority::ALL).unwrap();
        route.principal = self.rng.choice(["p", "q", "r"]).unwrap().parse().unwrap();
        let delay = if self.rng.u8(..3) == 0 { self.seconds() } else { Duration::ZERO };
        let ready_at = self.clock.after(delay);
        route.not_before = Some(ready_at);
        self.broker.route(route.clone()).await.unwrap();
        self.messages.push(Message { route, ready_at, deliveries: 0, lease: None });
    }

    async fn retrieve(&mut self) {
        let name = self.maybe_name();
        let asked = |message: &Message| name.is_none() || message.route.queue == name;
        match self.broker.retrieve_invocation(name.as_ref()).await.unwrap() {
            Some(id) => assert!(asked(&self.messages.remove(self.first_in_line(id)))),
            None => assert!(!self.ready().any(asked)),
        }
    }

    async fn replace_worker(&mut self) {
        let mut request = Subscribe::new([self.name(), self.name()]).with_lease(self.seconds());
        request.global = self.rng.bool();
        self.workers.push((request.clone(), self.broker.subscribe(request).await.unwrap()));
        if self.workers.len() > 2 {
            self.workers.remove(self.rng.usize(..3));
        }
    }

    fn lease(&mut self) {
        let mut demand = Demand::new(self.rng.usize(..6));
        demand.caps.insert(self.name(), self.rng.usize(..3));
        let at = self.rng.usize(..self.workers.len());
        let (request, worker) = &mut self.workers[at];
        let leased = worker.lease(&demand).now_or_never().map_or(Vec::new(), Result::unwrap);
        let (request, lease) = (request.clone(), worker.lease_time());
        let room = |queue: &Option<TaskName>| match queue {
            Some(name) if request.queues.contains(name) => demand.cap(name),
            None if request.global => demand.max,
            _ => 0,
        };
        let taken = |queue: &_| leased.iter().filter(|it| it.queue == *queue).count();
        for delivery in &leased {
            let at = self.first_in_line(delivery.invocation);
            let message = &mut self.messages[at];
            message.deliveries += 1;
            message.lease = Some((lease, self.clock.after(lease)));
            assert_eq!(
                (&delivery.queue, delivery.count),
                (&message.route.queue, message.deliveries)
            );
            assert!(taken(&delivery.queue) <= room(&delivery.queue));
        }
        let left = self.ready().any(|it| taken(&it.route.queue) < room(&it.route.queue));
        assert!(leased.len() == demand.max || (leased.len() < demand.max && !left));
        self.deliveries.extend(leased);
    }

    async fn settle(&mut self) {
        let recent = self.deliveries.iter().rev().take(10).cloned();
        let Some(delivery) = self.rng.choice(recent) else { return };
        let now = self.clock.now();
        let held = self.messages.iter().position(|it| {
            (it.route.invocation, it.deliveries) == (delivery.invocation, delivery.count)
                && it.is_leased(now)
        });
        match self.rng.u8(..3) {
            0 => {
                self.broker.ack(&delivery).await.unwrap();
                held.map(|at| self.messages.remove(at));
            }
            1 => {
                self.broker.release(&delivery).await.unwrap();
                held.and_then(|at| self.messages[at].lease.take());
            }
            _ => {
                let lease = self.broker.extend(&delivery).await.unwrap();
                assert_eq!(lease == Lease::Held, held.is_some());
                if let Some((length, until)) = held.and_then(|at| self.messages[at].lease.as_mut())
                {
                    *until = now + *length;
                }
            }
        }
    }

    async fn purge(&mut self) {
        let (name, now) = (self.maybe_name(), self.clock.now());
        self.broker.purge(name.as_ref()).await.unwrap();
        self.messages.retain(|it| it.is_leased(now) || (name.is_some() && it.route.queue != name));
    }

    fn stats_of(&self, queue: &Option<TaskName>) -> QueueStats {
        let now = self.clock.now();
        let all = || self.messages.iter().filter(|it| it.route.queue == *queue);
        let mut stats = QueueStats::new(queue.clone());
        stats.ready = all().filter(|it| it.is_ready(now)).count() as u64;
        stats.leased = all().filter(|it| it.is_leased(now)).count() as u64;
        stats.delayed = all().filter(|it| it.ready_at > now).count() as u64;
        for &priority in Priority::ALL {
            let lane = || all().filter(|it| it.route.priority == priority && it.ready_at <= now);
            let fresh = lane().filter(|it| it.deliveries == 0).map(|it| it.ready_at).min();
            let oldest = lane().map(|it| it.ready_at).min();
            stats.lanes.extend(oldest.map(|oldest| LaneStats::new(priority, fresh, oldest)));
        }
        stats
    }

    async fn check(&self) {
        assert_eq!(self.broker.count_invocations(None).await.unwrap(), self.ready().count());
        let mut queues: Vec<_> = self.messages.iter().map(|it| &it.route.queue).collect();
        queues.sort();
        queues.dedup();
        let expected: Vec<_> = queues.into_iter().map(|queue| self.stats_of(queue)).collect();
        assert_eq!(self.broker.stats(None).await.unwrap(), expected);
    }

    async fn step(&mut self) {
        match self.rng.u8(..100) {
            0..32 => self.route().await,
            32..44 => self.retrieve().await,
            44..60 => self.lease(),
            60..83 => {
                // An overdue lease is held until a call notices, which the list does not model.
                self.check().await;
                self.settle().await;
            }
            83..93 => tokio::time::advance(Duration::from_secs(self.rng.u64(1..4))).await,
            93..98 => self.replace_worker().await,
            _ => self.purge().await,
        }
    }
}

#[tokio::test(start_paused = true)]
async fn random_leases_and_delays_agree_with_a_flat_list() {
    for seed in 0..100 {
        println!("seed {seed}");
        let clock = Clock::starting_at(Timestamp::UNIX_EPOCH);
        let mut world = World {
            rng: Rng::with_seed(seed),
            // Few names keep queues busy. Many have the broker remove emptied ones.
            names: if seed % 3 == 0 { 30 } else { 2 },
            clock,
            broker: MemBroker::new().with_clock(clock),
            messages: Vec::new(),
            workers: Vec::new(),
            deliveries: Vec::new(),
        };
        world.replace_worker().await;
        for _ in 0..400 {
            world.step().await;
        }
        world.check().await;
    }
}
