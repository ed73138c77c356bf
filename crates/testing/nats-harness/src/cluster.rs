//! Three servers that replicate.

use std::{io, thread};

use taskplane_harness::Run;

use crate::launcher::{LAUNCHER_VAR, Launcher};
use crate::node::{Node, Spec};
use crate::topology::{self, Topology};
use crate::{Server, ServerBuilder};

/// Three JetStream nodes, numbered from 0 and named `n0`, `n1` and `n2`.
///
/// They do not advertise each other, so a client reaches only the URLs that it was given. Dropping
/// the cluster removes it and its data.
#[derive(Debug)]
pub struct Cluster {
    // Fields drop in order, and a network cannot be removed before its containers.
    nodes: Vec<Node>,
    topology: Topology,
}

impl Cluster {
    /// How many nodes there are.
    pub const SIZE: usize = 3;

    /// Starts the nodes, and waits until each takes clients. They may still be electing a leader.
    pub fn start() -> Self {
        Self::start_with(&Server::builder())
    }

    /// As [`start`](Self::start), with these settings for each node.
    pub fn start_with(settings: &ServerBuilder) -> Self {
        Self::launch(settings, &Launcher::from_var(LAUNCHER_VAR), &Run::current())
            .unwrap_or_else(|error| panic!("{error}"))
    }

    /// As [`start_with`](Self::start_with), in the given way.
    pub fn launch(settings: &ServerBuilder, launcher: &Launcher, run: &Run) -> io::Result<Self> {
        let topology = Topology::new(launcher, run)?;
        let mut cluster = Self { nodes: Vec::new(), topology };
        for index in 0..Self::SIZE {
            let node = Node::create(launcher, run, &cluster.spec(settings, index))?;
            cluster.nodes.push(node);
            cluster.topology.connect(index, &cluster.nodes[index])?;
        }
        cluster.nodes.iter_mut().try_for_each(Node::start)?;
        Ok(cluster)
    }

    fn spec(&self, settings: &ServerBuilder, node: usize) -> Spec<'_> {
        let config =
            format!("server_name: {}\n{}", topology::name(node), self.topology.config(node));
        Spec { network: self.topology.client_network(), ..settings.clone().config(config).spec() }
    }

    /// Gives the running nodes other settings, which they take up a moment later.
    pub fn reload(&self, settings: &ServerBuilder) {
        for (index, node) in self.nodes.iter().enumerate() {
            node.reload(&self.spec(settings, index)).expect("reload a NATS node");
        }
    }

    /// The URLs of all nodes, separated by commas.
    pub fn url(&self) -> String {
        self.nodes.iter().map(Node::url).collect::<Vec<_>>().join(",")
    }

    /// The URL of one node.
    pub fn node_url(&self, node: usize) -> String {
        self.nodes[node].url()
    }

    /// The number of the node with this name, such as a stream's leader.
    pub fn node_named(&self, name: &str) -> usize {
        (0..Self::SIZE).find(|index| name == topology::name(*index)).expect("the name of a node")
    }

    /// Ends a node without warning, and keeps its data.
    pub fn kill(&mut self, node: usize) {
        self.nodes[node].kill().expect("kill a NATS node");
    }

    /// Asks a node to shut down, and waits until it has.
    pub fn stop(&mut self, node: usize) {
        self.nodes[node].stop().expect("stop a NATS node");
    }

    /// Kills a node if it is running, starts it again, and waits until it takes clients.
    pub fn restart(&mut self, node: usize) {
        self.nodes[node].restart().expect("restart a NATS node");
    }

    /// Kills all nodes at once, starts them again, and waits until they take clients.
    pub fn restart_all(&mut self) {
        for step in [Node::kill, Node::start] {
            thread::scope(|scope| {
                for node in &mut self.nodes {
                    scope.spawn(move || step(node).expect("restart a NATS node"));
                }
            });
        }
    }

    /// Freezes a node with its connections open.
    pub fn pause(&self, node: usize) {
        self.nodes[node].pause().expect("pause a NATS node");
    }

    /// Ends a [`pause`](Self::pause).
    pub fn resume(&self, node: usize) {
        self.nodes[node].resume().expect("resume a NATS node");
    }

    /// Cuts a node off from the others. Its clients still reach it.
    pub fn isolate(&self, node: usize) {
        self.topology.disconnect(node, &self.nodes[node]).expect("isolate a NATS node");
    }

    /// Undoes [`isolate`](Self::isolate).
    pub fn rejoin(&self, node: usize) {
        self.topology.connect(node, &self.nodes[node]).expect("let a NATS node rejoin");
    }

    /// What a node has logged.
    pub fn log(&self, node: usize) -> String {
        self.nodes[node].log()
    }
}
