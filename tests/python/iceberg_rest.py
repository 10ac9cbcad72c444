"""An Iceberg REST catalog on loopback. PyIceberg parses each request, checks its requirements and applies it."""

import hashlib
import hmac
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from pyiceberg import exceptions
from pyiceberg.catalog.rest import CreateTableRequest
from pyiceberg.table import CommitTableRequest

STATUS = {
    exceptions.NoSuchTableError: 404,
    exceptions.NoSuchNamespaceError: 404,
    exceptions.NamespaceAlreadyExistsError: 409,
    exceptions.TableAlreadyExistsError: 409,
    exceptions.CommitFailedException: 409,
}


class Refusal(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class RestCatalog(HTTPServer):
    """Tests replace `authorize`, which sees each request, and `around_commit`, which is given the commit to call."""

    def __init__(self, catalog):
        super().__init__(("127.0.0.1", 0), Handler)
        self.catalog = catalog
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.can_stage = True
        self.table_config = {}
        self.authorize = lambda request: None
        self.around_commit = lambda commit: commit()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def answer(self, request):
        url = urlsplit(request.path)
        parts = [unquote(part) for part in url.path.removeprefix("/iceberg").split("/")[2:]]
        if parts == ["oauth", "tokens"]:
            form = dict(parse_qsl(request.body.decode()))
            if (form["grant_type"], form["client_id"], form["client_secret"]) != ("client_credentials", "me", "s&cret"):
                raise Refusal(401, "unknown client")
            return {"access_token": "granted", "token_type": "bearer"}
        self.authorize(request)
        match request.command, parts:
            case "GET", ["config"]:
                warehouse = dict(parse_qsl(url.query)).get("warehouse", "main")
                return {"defaults": {}, "overrides": {"prefix": quote(warehouse, safe="")}}
            case "POST", [_, "namespaces"]:
                self.catalog.create_namespace(tuple(json.loads(request.body)["namespace"]))
                return json.loads(request.body)
            case "GET", [_, "namespaces", namespace]:
                return {"properties": self.catalog.load_namespace_properties(namespace.replace("\x1f", "."))}
            case "POST", [_, "namespaces", namespace, "tables"]:
                return self.describe(self.create(namespace.split("\x1f"), request.body))
            case method, [_, "namespaces", namespace, "tables", name]:
                name = (*namespace.split("\x1f"), name)
                if method == "DELETE":
                    return self.catalog.drop_table(name) or {}
                if method == "GET":
                    return self.describe(self.catalog.load_table(name))
                commit = CommitTableRequest.model_validate_json(request.body)
                table = SimpleNamespace(name=lambda: name)
                return self.describe(
                    self.around_commit(lambda: self.catalog.commit_table(table, commit.requirements, commit.updates))
                )
        raise Refusal(400, f"no route for {request.path}")

    def create(self, namespace, body):
        asked = CreateTableRequest.model_validate({"location": None} | json.loads(body))
        arguments = (
            (*namespace, asked.name),
            asked.table_schema,
            asked.location,
            asked.partition_spec,
            asked.write_order,
        )
        if not asked.stage_create:
            return self.catalog.create_table(*arguments, asked.properties)
        if not self.can_stage:
            raise Refusal(400, "stage-create is not supported")
        staged = self.catalog.create_table_transaction(*arguments, asked.properties)
        return SimpleNamespace(metadata=staged.table_metadata, metadata_location=None)

    def describe(self, table):
        return {
            "metadata-location": table.metadata_location,
            "metadata": json.loads(table.metadata.model_dump_json()),
            "storage-credentials": [{"prefix": table.metadata.location, "config": self.table_config}],
        }


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            status, answer = 200, self.server.answer(self)
        except Exception as error:  # noqa: BLE001 - whatever goes wrong is shown in forebay's message
            status = getattr(error, "status", STATUS.get(type(error), 400))
            answer = {"error": {"message": str(error), "type": type(error).__name__, "code": status}}
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_DELETE = respond

    def log_message(self, *_):
        pass


def check_signature(request, key_id, secret, region, service):
    """Signature Version 4, as a service other than S3 checks it: the path is escaped a second time."""
    scheme, _, fields = request.headers.get("Authorization", "").partition(" ")
    if scheme != "AWS4-HMAC-SHA256":
        raise Refusal(403, "Missing Authentication Token")
    fields = dict(field.strip().split("=") for field in fields.split(","))
    url, time, names = urlsplit(request.path), request.headers["X-Amz-Date"], fields["SignedHeaders"]
    query = "&".join(f"{quote(key, safe='')}={quote(value, safe='')}" for key, value in sorted(parse_qsl(url.query)))
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    payload = hashlib.sha256(request.body).hexdigest()
    canonical = "\n".join([request.command, quote(url.path), query, headers, names, payload])
    scope = [time[:8], region, service, "aws4_request"]
    signature = f"AWS4{secret}".encode()
    for part in [*scope, "\n".join([scheme, time, "/".join(scope), hashlib.sha256(canonical.encode()).hexdigest()])]:
        signature = hmac.digest(signature, part.encode(), "sha256")
    if "host" not in names or (fields["Credential"], fields["Signature"]) != (
        "/".join([key_id, *scope]),
        signature.hex(),
    ):
        raise Refusal(403, "The request signature does not match")
