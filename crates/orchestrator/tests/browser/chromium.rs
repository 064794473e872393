//! Headless Chromium, over its DevTools pipe. It can resolve no name, so nothing leaves the machine.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

pub struct Chromium {
    process: Child,
    answers: BufReader<ChildStdout>,
    session: Value,
    calls: u32,
    /// Since the page was opened.
    pub events: Vec<Value>,
    _profile: TempDir,
}

impl Chromium {
    pub fn start() -> Self {
        let profile = TempDir::new().unwrap();
        // `timeout` turns a browser that hangs into a test that fails.
        let mut process = Command::new("sh")
            .args(["-c", "exec timeout 600 chromium \"$@\" 3<&0 4>&1 >/dev/null 2>&1", "sh"])
            .args([
                "--headless",
                "--no-sandbox",
                "--disable-gpu",
                "--disable-dev-shm-usage",
                "--remote-debugging-pipe",
            ])
            .args([
                "--no-proxy-server",
                "--host-resolver-rules=MAP * ~NOTFOUND",
                "--disable-background-networking",
            ])
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let answers = BufReader::new(process.stdout.take().unwrap());
        let mut it =
            Self { process, answers, session: Value::Null, calls: 0, events: Vec::new(), _profile: profile };
        let target = it.call("Target.createTarget", json!({ "url": "about:blank" }))["targetId"].clone();
        it.session =
            it.call("Target.attachToTarget", json!({ "targetId": target, "flatten": true }))["sessionId"]
                .clone();
        ["Page", "Log", "Runtime", "Network"]
            .iter()
            .for_each(|domain| _ = it.call(&format!("{domain}.enable"), json!({})));
        it
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut message = json!({ "id": self.calls, "method": method, "params": params });
        if !self.session.is_null() && !method.starts_with("Browser.") {
            message["sessionId"] = self.session.clone();
        }
        write!(self.process.stdin.as_mut().unwrap(), "{message}\0").unwrap();
        loop {
            let answer = self.next();
            if answer["id"] == self.calls {
                assert!(answer["error"].is_null(), "{method}: {answer}");
                return answer["result"].clone();
            }
            self.events.push(answer);
        }
    }

    pub fn open(&mut self, page: &Path, width: u32) {
        self.call(
            "Emulation.setDeviceMetricsOverride",
            json!({ "width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false }),
        );
        self.events.clear();
        self.call("Page.navigate", json!({ "url": format!("file://{}", page.display()) }));
        self.wait_for(|event| event["method"] == "Page.loadEventFired");
    }

    /// It runs whatever the page's own policy on scripts is.
    pub fn eval(&mut self, script: &str) -> Value {
        let answer = self.call("Runtime.evaluate", json!({ "expression": script, "returnByValue": true }));
        assert!(answer["exceptionDetails"].is_null(), "{answer}");
        answer["result"]["value"].clone()
    }

    /// Moves the mouse to the last element that matches, and perhaps clicks.
    pub fn point_at(&mut self, selector: &str, clicks: bool) {
        let find = format!("[...document.querySelectorAll('{selector}')].pop()");
        let at = self.eval(&format!("{find}.scrollIntoView({{block: 'center'}}); (r => [r.x + r.width / 2, r.y + r.height / 2])({find}.getBoundingClientRect())"));
        for kind in ["mouseMoved", "mousePressed", "mouseReleased"].iter().take(if clicks { 3 } else { 1 }) {
            let button = if *kind == "mouseMoved" { "none" } else { "left" };
            self.call(
                "Input.dispatchMouseEvent",
                json!({ "type": kind, "x": at[0], "y": at[1], "button": button, "clickCount": 1 }),
            );
        }
    }

    pub fn wait_for(&mut self, is_it: impl Fn(&Value) -> bool) {
        while !self.events.iter().any(&is_it) {
            let event = self.next();
            self.events.push(event);
        }
    }

    fn next(&mut self) -> Value {
        let mut message = Vec::new();
        self.answers.read_until(0, &mut message).unwrap();
        assert_eq!(message.pop(), Some(0), "Chromium has gone; is it installed?");
        serde_json::from_slice(&message).unwrap()
    }
}

impl Drop for Chromium {
    /// It ends when its pipe does.
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        self.process.wait().ok();
    }
}
