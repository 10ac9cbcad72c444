//! A hub on loopback for the tests. Like the real one, it serves small files itself and redirects
//! requests for weights to a storage host, here a second port.

use std::collections::{BTreeMap, VecDeque};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use ring::digest::{SHA256, digest};
use serde_json::json;

pub(super) const MODEL: &str = "acme/tiny";

#[derive(Clone, Debug)]
pub(super) struct Request {
    pub(super) at_storage: bool,
    pub(super) method: String,
    pub(super) path: String,
    pub(super) authorization: Option<String>,
    pub(super) start: usize,
}

/// What goes wrong with one download from the storage host.
#[derive(Clone, Copy)]
pub(super) enum Fault {
    Unavailable,
    CutAfter(usize),
    FlippedByte,
    IgnoresRange,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) commit: String,
    pub(super) files: BTreeMap<String, Vec<u8>>,
    /// The token without which the model's files are refused.
    pub(super) gate: Option<String>,
    pub(super) faults: VecDeque<Fault>,
    pub(super) requests: Vec<Request>,
    storage: String,
}

pub(super) struct Hub {
    pub(super) endpoint: String,
    state: Arc<Mutex<State>>,
}

impl Hub {
    pub(super) fn start() -> Self {
        let state = Arc::new(Mutex::new(State { commit: "a".repeat(40), ..State::default() }));
        let [endpoint, storage] = [false, true].map(|at_storage| {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let url = format!("http://{}", listener.local_addr().unwrap());
            let state = state.clone();
            std::thread::spawn(move || listener.incoming().flatten().for_each(|peer| serve(peer, at_storage, &state)));
            url
        });
        state.lock().unwrap().storage = storage;
        Self { endpoint, state }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

pub(super) fn etag(name: &str, bytes: &[u8]) -> String {
    let hex: String = digest(&SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    hex[..if name.ends_with(".safetensors") { 64 } else { 40 }].into()
}

fn serve(mut peer: TcpStream, at_storage: bool, state: &Mutex<State>) {
    let lines: Vec<_> = BufReader::new(&peer).lines().map_while(Result::ok).take_while(|l| !l.is_empty()).collect();
    let header = |prefix| lines.iter().find_map(|line| line.strip_prefix(prefix));
    let [method, path, _] = lines[0].split(' ').collect::<Vec<_>>()[..] else { panic!("not HTTP") };
    let request = Request {
        at_storage,
        method: method.into(),
        path: path.into(),
        authorization: header("authorization: Bearer ").map(Into::into),
        start: header("range: bytes=").map_or(0, |range| range.trim_end_matches('-').parse().unwrap()),
    };
    let mut state = state.lock().unwrap();
    state.requests.push(request.clone());
    let fault = if at_storage { state.faults.pop_front() } else { None };
    let (status, headers, mut body) = if at_storage { state.store(&request, fault) } else { state.answer(&request) };
    let head = format!("HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n", body.len());
    match fault {
        _ if method == "HEAD" => body.clear(),
        Some(Fault::CutAfter(count)) => body.truncate(count),
        Some(Fault::FlippedByte) => body[0] ^= 1,
        _ => {}
    }
    // The client may have hung up, having seen the status.
    peer.write_all(&[head.as_bytes(), &body].concat()).ok();
}

impl State {
    fn store(&self, request: &Request, fault: Option<Fault>) -> (u16, String, Vec<u8>) {
        let bytes = &self.files[&request.path[1..]];
        match fault {
            Some(Fault::Unavailable) => (503, String::new(), Vec::new()),
            Some(Fault::IgnoresRange) => (200, String::new(), bytes.clone()),
            _ => (if request.start > 0 { 206 } else { 200 }, String::new(), bytes[request.start..].to_vec()),
        }
    }

    fn answer(&self, request: &Request) -> (u16, String, Vec<u8>) {
        let refuse = |status, code| (status, format!("x-error-code: {code}\r\n"), Vec::new());
        if let Some(revision) = request.path.strip_prefix(&format!("/api/models/{MODEL}/revision/")) {
            if !["main", "refs%2Fpr%2F1", &self.commit].contains(&revision) {
                return refuse(404, "RevisionNotFound");
            }
            let siblings: Vec<_> = self.files.keys().map(|name| json!({ "rfilename": name })).collect();
            return (200, String::new(), json!({ "sha": self.commit, "siblings": siblings }).to_string().into());
        }
        let Some(name) = request.path.strip_prefix(&format!("/{MODEL}/resolve/{}/", self.commit)) else {
            return refuse(401, "RepoNotFound");
        };
        if self.gate.is_some() && request.authorization != self.gate {
            return refuse(403, "GatedRepo");
        }
        let bytes = &self.files[name];
        let (etag, size, storage) = (etag(name, bytes), bytes.len(), &self.storage);
        if name.ends_with(".safetensors") {
            let headers =
                format!("location: {storage}/{name}\r\nx-linked-etag: \"{etag}\"\r\nx-linked-size: {size}\r\n");
            (302, headers, Vec::new())
        } else {
            (200, format!("etag: W/\"{etag}\"\r\n"), bytes.clone())
        }
    }
}
