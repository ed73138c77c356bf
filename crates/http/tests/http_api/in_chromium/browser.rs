//! As much of WebDriver as the tests need.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::rig::{Http, until};

/// Where screenshots go, if anywhere.
const SCREENSHOTS_VAR: &str = "TASKPLANE_TEST_SCREENSHOTS";

pub(super) struct Browser {
    http: Http,
    session: String,
    _driver: Driver,
}

/// A browser that is left over from a failed test is ended by `cargo xtask browser`.
struct Driver(Child);

impl Drop for Driver {
    fn drop(&mut self) {
        drop((self.0.kill(), self.0.wait()));
    }
}

impl Browser {
    pub(super) async fn start() -> Self {
        let driver = Command::new("chromedriver").arg("--port=0").stdout(Stdio::piped()).spawn();
        let mut driver = Driver(driver.expect("install Chromium, and put chromedriver on PATH"));
        let mut output = BufReader::new(driver.0.stdout.as_mut().unwrap()).lines();
        let port = output.find_map(|line| {
            line.ok()?.split_once("successfully on port ")?.1.trim_end_matches('.').parse().ok()
        });
        let http = Http::plain(([127, 0, 0, 1], port.expect("chromedriver did not start")).into());

        let args = [
            "--headless",
            "--window-size=1240,940",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            // The sandbox does not start as root. The browser reaches nothing but our own server.
            "--no-sandbox",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let wanted = json!({
            "goog:chromeOptions": { "args": args },
            "goog:loggingPrefs": { "browser": "SEVERE" },
            "timeouts": { "implicit": 50_000, "script": 50_000 },
        });
        let created =
            http.call("POST", "/session", json!({ "capabilities": { "alwaysMatch": wanted } }));
        let id = created.await.expect(200)["value"]["sessionId"].take();
        Self { http, session: format!("/session/{}", id.as_str().unwrap()), _driver: driver }
    }

    pub(super) async fn open(&self, server: &Http, path: &str) {
        self.post("url", json!({ "url": format!("http://{}{path}", server.address) })).await;
    }

    /// Runs the body of a function in the page, and awaits what it returns.
    pub(super) async fn run(&self, script: &str, args: Value) -> Value {
        self.post("execute/sync", json!({ "script": script, "args": args })).await
    }

    /// The text on show in the first element that the CSS selector matches.
    pub(super) async fn text(&self, selector: &str) -> String {
        let script = "const it = document.querySelector(arguments[0]); \
                      return it?.checkVisibility() ? it.innerText : ''";
        self.run(script, json!([selector])).await.as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub(super) fn sees(&self, selector: &str, text: &str) -> impl Future<Output = ()> {
        until(async move || self.text(selector).await.contains(text))
    }

    /// Clicks the button or link with this text, once there is one.
    pub(super) async fn click(&self, label: &str) {
        let element = self.find(&format!("(//button|//a)[normalize-space()='{label}']")).await;
        self.post(&format!("{element}/click"), json!({})).await;
    }

    /// Types into the page's first field, and presses Enter.
    pub(super) async fn enter(&self, text: &str) {
        let element = self.find("//input").await;
        self.post(&format!("{element}/value"), json!({ "text": format!("{text}\u{e007}") })).await;
    }

    pub(super) async fn screenshot(&self, name: &str) {
        let Some(folder) = std::env::var_os(SCREENSHOTS_VAR).map(PathBuf::from) else { return };
        let image = self.http.get(&format!("{}/screenshot", self.session)).await.expect(200);
        let image = data_encoding::BASE64.decode(image["value"].as_str().unwrap().as_bytes());
        std::fs::write(folder.join(name).with_extension("png"), image.unwrap()).unwrap();
    }

    /// Fails if a script threw, or broke the content security policy.
    pub(super) async fn close(self) {
        let mut log = self.post("se/log", json!({ "type": "browser" })).await;
        self.http.call("DELETE", &self.session, "").await.expect(200);
        let errors = log.as_array_mut().unwrap();
        errors.retain(|entry| entry["source"] != "network");
        assert!(errors.is_empty(), "{errors:?}");
    }

    async fn find(&self, xpath: &str) -> String {
        let found = self.post("element", json!({ "using": "xpath", "value": xpath })).await;
        let id = found.as_object().unwrap().values().next().unwrap();
        format!("element/{}", id.as_str().unwrap())
    }

    async fn post(&self, command: &str, body: Value) -> Value {
        let answer = self.http.call("POST", &format!("{}/{command}", self.session), body).await;
        answer.expect(200)["value"].take()
    }
}
