//! Three servers that replicate.

use std::io;

use crate::launcher::{LAUNCHER_VAR, Launcher, Run, docker};
use crate::node::{HOST, Node};
use crate::port::Port;
use crate::{Server, ServerBuilder};

/// Three JetStream nodes, numbered from 0 and named `n0`, `n1` and `n2`.
///
/// They do not advertise each other, so a client reaches only the URLs that it was given. Dropping
/// the cluster removes it and its data.
#[derive(Debug)]
pub struct Cluster {
    // Fields drop in order, and a network cannot be removed before its containers.
    nodes: Vec<Node>,
    _network: Option<Network>,
    _route_ports: Vec<Port>,
}

impl Cluster {
    /// How many nodes there are.
    pub const SIZE: usize = 3;

    /// Starts the nodes, and waits until each takes clients. They may still be electing a leader.
    pub fn start() -> Self {
        Self::launch(&Server::builder(), &Launcher::from_var(LAUNCHER_VAR), &Run::current())
            .unwrap_or_else(|error| panic!("{error}"))
    }

    /// As [`start`](Self::start), with these settings for each node and in the given way.
    pub fn launch(settings: &ServerBuilder, launcher: &Launcher, run: &Run) -> io::Result<Self> {
        let network =
            matches!(launcher, Launcher::Docker(_)).then(|| Network::create(run)).transpose()?;
        let ports = (0..Self::SIZE).map(|_| Port::reserve()).collect::<io::Result<Vec<_>>>()?;
        let route = |(index, port): (usize, &Port)| match network {
            Some(_) => format!("nats://n{index}:{}", port.number),
            None => format!("nats://127.0.0.1:{}", port.number),
        };
        let routes: Vec<String> = ports.iter().enumerate().map(route).collect();

        let mut nodes = Vec::new();
        for (index, port) in ports.iter().enumerate() {
            let name = format!("n{index}");
            let config = format!(
                "server_name: {name}\ncluster {{ name: test, listen: \"{HOST}:{}\", \
                 no_advertise: true, routes: {routes:?} }}",
                port.number
            );
            let mut spec = settings.clone().config(config).spec();
            spec.network = network.as_ref().map(|network| (&*network.0, &*name));
            nodes.push(Node::create(launcher, run, &spec)?);
        }
        nodes.iter_mut().try_for_each(Node::start)?;
        Ok(Self { nodes, _network: network, _route_ports: ports })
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
        (0..Self::SIZE).find(|index| name == format!("n{index}")).expect("the name of a node")
    }

    /// Ends a node without warning, and keeps its data.
    pub fn kill(&mut self, node: usize) {
        self.nodes[node].kill().expect("kill a NATS node");
    }

    /// Kills a node if it is running, starts it again, and waits until it takes clients.
    pub fn restart(&mut self, node: usize) {
        self.nodes[node].restart().expect("restart a NATS node");
    }

    /// Freezes a node with its connections open.
    pub fn pause(&self, node: usize) {
        self.nodes[node].pause().expect("pause a NATS node");
    }

    /// Ends a [`pause`](Self::pause).
    pub fn resume(&self, node: usize) {
        self.nodes[node].resume().expect("resume a NATS node");
    }

    /// What a node has logged.
    pub fn log(&self, node: usize) -> String {
        self.nodes[node].log()
    }
}

#[derive(Debug)]
struct Network(String);

impl Network {
    fn create(run: &Run) -> io::Result<Self> {
        let name = format!("taskplane-nats-{}", crate::unique());
        docker(&["network", "create", "--label", &run.label(), &name])?;
        Ok(Self(name))
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        if let Err(error) = docker(&["network", "rm", &self.0]) {
            eprintln!("could not remove a network: {error}");
        }
    }
}
