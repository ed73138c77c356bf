//! Real PostgreSQL servers for taskplane's own tests.
//!
//! Most tests share one database, at [`url`], and keep apart with [`fresh_namespace`]. A test that
//! harms its server starts a [`Server`], and one that harms the network uses a [`Proxy`].
//! `cargo xtask test` says in the environment where the shared server and the programs are.
//!
//! Every database sorts text as American English does, not byte by byte, as most users' databases
//! do. Every call blocks, and needs no async runtime. Calls meant for tests panic when they fail.
//!
//! ```no_run
//! use taskplane_postgres_harness::{Proxy, Server};
//!
//! let (mut primary, standby) = Server::builder().start_with_standby();
//! let proxy = Proxy::start(&primary.url());
//! // Connect to `proxy.url()`, then fail over:
//! primary.kill();
//! standby.promote();
//! proxy.redirect(&standby.url());
//! ```

mod bouncer;
mod daemon;
mod programs;
mod server;
mod settings;
mod shared;

pub use bouncer::{PGBOUNCER_VAR, PgBouncer};
pub use programs::{PROGRAMS_VAR, Programs};
pub use server::Server;
pub use settings::ServerBuilder;
pub use shared::{SharedServer, URL_VAR, fresh_database, uncrowded_database, url};
pub use taskplane_harness::{RUN_VAR, Relay as Proxy, Run, namespace as fresh_namespace, tls_file};
