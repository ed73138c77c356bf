//! What 1,000 open event streams cost a server that takes steady submits.
//!
//! The server is a process of its own, so that its memory can be told from the clients'. It runs
//! 1,000 tasks that each emit an event a second, first with nobody following them and then with one
//! stream each. It runs in memory, and then on the scratch NATS server that
//! `TASKPLANE_TEST_NATS_URL` names, if any. Needs Linux, and `ulimit -n` of 2,048 or more.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use taskplane::{Context, Json, Runtime, TaskError, TaskId, Timestamp};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

// A debug build only shows that the benchmark works, so it gets a lighter load.
const STREAMS: usize = 1000;
const SUBMITTERS: u32 = 10;
const SUBMITS_PER_SECOND: u32 = if cfg!(debug_assertions) { 5 } else { 200 };
const PHASE: Duration = Duration::from_secs(if cfg!(debug_assertions) { 5 } else { 15 });
const TICK: Duration = Duration::from_secs(if cfg!(debug_assertions) { 20 } else { 1 });

/// Makes this program the server, on the NATS URL that it holds, or in memory if it is empty.
const SERVER_VAR: &str = "TASKPLANE_BENCH_SERVE";

#[tokio::main]
async fn main() {
    if let Ok(url) = std::env::var(SERVER_VAR) {
        return serve(&url).await;
    }
    measure("in memory", "").await;
    if let Ok(url) = std::env::var("TASKPLANE_TEST_NATS_URL") {
        measure("on JetStream", &url).await;
    }
}

/// Prints its address, and serves until its standard input closes.
async fn serve(url: &str) {
    let runtime = match url {
        "" => Runtime::in_memory(),
        url => {
            let namespace = format!("bench-{}", Timestamp::now().as_millisecond());
            Runtime::builder().namespace(namespace).connect(url).await.unwrap()
        }
    };
    let worker = runtime.worker().concurrency(STREAMS + 64).register_json("tick", tick);
    let _worker = worker.register_json("echo", async |json, _| Ok(json)).start().await.unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    println!("{}", listener.local_addr().unwrap());
    tokio::spawn(taskplane_http::Api::new(runtime).serve(listener));
    tokio::task::spawn_blocking(|| std::io::stdin().lines().count()).await.unwrap();
}

/// Emits the time, for ever. The payload spreads the tasks evenly over a tick.
async fn tick(index: Json, cx: Context) -> Result<Json, TaskError> {
    sleep(TICK * index.decode::<u32>()? / STREAMS as u32).await;
    loop {
        cx.emit(&Timestamp::now()).await?;
        sleep(TICK).await;
    }
}

async fn measure(title: &str, url: &str) {
    let mut server = Command::new(std::env::current_exe().unwrap());
    let server = server.env(SERVER_VAR, url).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut server = server.spawn().unwrap();
    let address = BufReader::new(server.stdout.as_mut().unwrap()).lines().next().unwrap();
    let address: SocketAddr = address.unwrap().parse().unwrap();

    let (mut tasks, mut client) = (Vec::new(), Client::connect(address).await);
    for index in 0..STREAMS {
        tasks.push(client.submit("tick", index).await);
    }
    sleep(TICK).await;
    let at_start = resident_bytes(server.id());
    let alone = submit_steadily(address, Instant::now()).await;
    let before = resident_bytes(server.id());

    let mut streams = Vec::new();
    for task in tasks {
        let request = Request::get(format!("/v1/tasks/{task}/events"));
        streams.push(Client::connect(address).await.send(request, String::new(), 200).await);
    }
    let start = Instant::now() + TICK;
    let readers: JoinSet<_> = streams.into_iter().map(|it| read(it.into_body(), start)).collect();
    let (beside, after) = (submit_steadily(address, start).await, resident_bytes(server.id()));
    let delays = readers.join_all().await;
    // Waiting closes the server's standard input.
    server.wait().unwrap();

    println!("\n{title}, at {SUBMITS_PER_SECOND} submits a second for {PHASE:?}");
    println!("{:<30}{:>8}{:>10}{:>10}{:>10}", "", "count", "median", "p99", "max");
    let alone = row("submit, no streams", alone);
    let beside = row(&format!("submit, {STREAMS} streams"), beside);
    row("event, from emit to reader", delays.concat());
    let [median, p99] = [0, 1].map(|at| beside[at].div_duration_f64(alone[at]));
    println!("{:<38}{median:>9.2}x{p99:>9.2}x", "submit, with over without");
    // Tasks and events pile up in both phases, which is not the streams' doing.
    let each = ((after - before) - (before - at_start)) / STREAMS as f64;
    println!(
        "server memory: {:.1} MB without streams, {:.1} MB with; about {:.1} kB a stream",
        before / 1e6,
        after / 1e6,
        each / 1e3
    );
}

/// The latency of each submit, from when it was due: a server that stalls cannot slow the load.
async fn submit_steadily(address: SocketAddr, start: Instant) -> Vec<Duration> {
    let submitter = |first: u32| async move {
        let (mut client, mut latencies) = (Client::connect(address).await, Vec::new());
        let turns = (first..).step_by(SUBMITTERS as usize);
        let offsets = turns.map(|turn| Duration::from_secs(1) * turn / SUBMITS_PER_SECOND);
        for due in offsets.take_while(|offset| *offset < PHASE).map(|offset| start + offset) {
            // The timer rounds up to a millisecond, which is not the server's doing.
            let is_behind = Instant::now() > due;
            sleep_until(due).await;
            let sent = if is_behind { due } else { Instant::now() };
            client.submit("echo", 0).await;
            latencies.push(sent.elapsed());
        }
        latencies
    };
    (0..SUBMITTERS).map(submitter).collect::<JoinSet<_>>().join_all().await.concat()
}

/// How long each event took to arrive, from `start` until the phase is over and one has come.
async fn read(mut body: Incoming, start: Instant) -> Vec<Duration> {
    let (mut unread, mut delays) = (String::new(), Vec::new());
    let reading = async {
        while delays.is_empty() || start.elapsed() < PHASE {
            let frame = body.frame().await.expect("a stream ended").unwrap();
            unread += str::from_utf8(frame.data_ref().unwrap()).unwrap();
            while let Some((line, rest)) = unread.split_once('\n') {
                if let Some((_, time)) = line.split_once(r#""data":""#) {
                    let emitted = time.trim_end_matches("\"}").parse().unwrap();
                    let delay = Timestamp::now().duration_since(emitted).unsigned_abs();
                    delays.extend((delay < start.elapsed()).then_some(delay));
                }
                unread = rest.to_owned();
            }
        }
    };
    let deadline = start + PHASE + TICK + Duration::from_secs(60);
    timeout_at(deadline, reading).await.expect("a stream fell silent");
    delays
}

/// Prints a row of the table, and returns its median, 99th percentile and maximum.
fn row(title: &str, mut times: Vec<Duration>) -> [Duration; 3] {
    times.sort_unstable();
    let [median, p99, max] = [50, 99, 100].map(|percent| times[(times.len() - 1) * percent / 100]);
    println!("{title:<30}{:>8}{median:>10.2?}{p99:>10.2?}{max:>10.2?}", times.len());
    [median, p99, max]
}

fn resident_bytes(process: u32) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0
}

struct Client(SendRequest<String>);

impl Client {
    async fn connect(address: SocketAddr) -> Self {
        let socket = TcpStream::connect(address).await.expect("is `ulimit -n` high enough?");
        socket.set_nodelay(true).unwrap();
        let (sender, connection) = handshake(TokioIo::new(socket)).await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    async fn submit(&mut self, name: &str, payload: usize) -> TaskId {
        let body = format!(r#"{{"name":"{name}","payload":{payload}}}"#);
        let (head, body) = self.send(Request::post("/v1/tasks"), body, 201).await.into_parts();
        body.collect().await.unwrap();
        head.headers["location"].to_str().unwrap().rsplit('/').next().unwrap().parse().unwrap()
    }

    async fn send(
        &mut self,
        request: hyper::http::request::Builder,
        body: String,
        status: u16,
    ) -> Response<Incoming> {
        self.0.ready().await.unwrap();
        let request = request.header("host", "localhost").body(body).unwrap();
        let response = self.0.send_request(request).await.unwrap();
        assert_eq!(response.status(), status);
        response
    }
}
