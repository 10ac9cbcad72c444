"""A real S3 server on loopback, SeaweedFS, behind a proxy that logs requests and can delay or fail them."""

import contextlib
import http.client
import json
import socket
import subprocess
import tempfile
import threading
import time
import uuid
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from pyarrow import fs

HOST = "127.0.0.1"
KEY, SECRET = "madeup", "madeupsecret"
PARTS = ("master", "volume", "filer", "s3")
PUBLIC = "public"
"""The bucket that anyone may read."""

Request = namedtuple("Request", "method path headers")


class Proxy(ThreadingHTTPServer):
    """`fault(request)` gives None, a status to answer with, "hang" to say nothing, "lost" to hang up once the server
    has done the work, or "cut" to hang up halfway through the body."""

    request_queue_size = 512

    def __init__(self, upstream):
        super().__init__((HOST, 0), Forwarder)
        self.upstream, self.requests, self.faults = upstream, [], 0
        self.delay, self.fault, self.lock = 0.0, lambda request: None, threading.Lock()

    def handle_error(self, request, client_address):
        """A job that stops hangs up on its requests."""


class Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        proxy, request = self.server, Request(self.command, self.path, self.headers)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with proxy.lock:
            proxy.requests.append(request)
            fault = proxy.fault(request)
            proxy.faults += fault is not None
        time.sleep(proxy.delay)
        if fault == "hang":
            self.rfile.read()
            return
        if isinstance(fault, int):
            body = b"<Error><Code>Injected</Code><Message>Not now.</Message></Error>"
            status, headers = fault, [("Content-Length", len(body))]
        else:
            with contextlib.closing(http.client.HTTPConnection(HOST, proxy.upstream)) as upstream:
                upstream.request(self.command, self.path, body or None, dict(self.headers))
                answer = upstream.getresponse()
                body = answer.read()
            status, headers = answer.status, [pair for pair in answer.getheaders() if pair[0] != "Transfer-Encoding"]
            headers += [] if answer.getheader("Content-Length") else [("Content-Length", len(body))]
        self.close_connection |= fault in ("lost", "cut")
        if fault != "lost":
            self.send_response_only(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body[: len(body) // 2] if fault == "cut" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward


class Bucket:
    """A folder of its own in a bucket. Its methods use pyarrow's client, and do not go through the proxy."""

    def __init__(self, port, bucket="private"):
        self.files, self.folder = client(port), f"{bucket}/{uuid.uuid4().hex[:8]}"
        self.proxy = Proxy(port)
        self.endpoint = f"http://{HOST}:{self.proxy.server_port}"
        self.env = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_CONFIG_FILE": "/dev/null",
            "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": HOST,
        }

    def __enter__(self):
        threading.Thread(target=self.proxy.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.proxy.shutdown()
        self.proxy.server_close()

    def url(self, name=""):
        return f"s3://{self.folder}/{name}"

    def put(self, contents):
        def put(name):
            with self.files.open_output_stream(f"{self.folder}/{name}", compression=None) as stream:
                stream.write(contents[name])

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(put, contents))

    def get(self, name):
        with self.files.open_input_file(f"{self.folder}/{name}") as file:
            return file.read()

    def names(self):
        found = self.files.get_file_info(fs.FileSelector(self.folder, allow_not_found=True, recursive=True))
        return sorted(info.path.removeprefix(f"{self.folder}/") for info in found if info.is_file)


def client(port):
    options = {"scheme": "http", "region": "us-east-1", "allow_bucket_creation": True, "allow_delayed_open": True}
    return fs.S3FileSystem(access_key=KEY, secret_key=SECRET, endpoint_override=f"{HOST}:{port}", **options)


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


@contextlib.contextmanager
def server():
    """Starts `weed` from the PATH with the buckets `private` and `public`, and gives its port."""
    services = [f"{part}.port{kind}" for part in PARTS for kind in ("", ".grpc")]
    ports = dict(zip(services, free_ports(len(services)), strict=True))
    owner = {"name": "owner", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    anyone = {"name": "anonymous", "actions": [f"Read:{PUBLIC}", f"List:{PUBLIC}"]}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "users.json").write_text(json.dumps({"identities": [owner, anyone]}))
        flags = ports | {"dir": folder, "ip": HOST, "s3.config": folder / "users.json", "s3.port.iceberg": 0}
        flags |= {"master.telemetry": "false", "master.volumeSizeLimitMB": 256, "volume.max": 32}
        flags |= {"master.peers": "none", "volume.minFreeSpace": "100MiB"}
        flags |= {f"{part}.localSocket": folder / f"{part}.sock" for part in ("filer", "s3")}
        command = ["weed", "server", "-s3", *(f"-{flag}={value}" for flag, value in flags.items())]
        with (folder / "log").open("w") as log, subprocess.Popen(command, cwd=folder, stderr=log, stdout=log) as weed:
            try:
                await_port(ports["s3.port"], weed, folder / "log")
                for bucket in ("private", PUBLIC):
                    client(ports["s3.port"]).create_dir(bucket)
                yield ports["s3.port"]
            finally:
                weed.kill()
                # No flag moves these.
                for part in PARTS:
                    Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock").unlink(missing_ok=True)


def await_port(port, process, log):
    deadline = time.monotonic() + 90
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection((HOST, port)):
            return
        time.sleep(0.05)
    raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")
