"""A stand-in for a schema registry, written from the documentation of Confluent's REST API.

It is for what the tests' real registry cannot do: outages, TLS, logins and GUIDs. It has only the routes that clients
need here, and keeps everything in memory. It answers 503 while a file called `down` is in its folder.
"""

import argparse
import json
import ssl
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

parser = argparse.ArgumentParser()
parser.add_argument("port", type=int)
parser.add_argument("--authorization", action="append", help="a value of that header that is accepted")
parser.add_argument("--tls", help="a PEM file with its key and certificate")
options = parser.parse_args()

schemas = []
subjects = {}


def not_found(code, what):
    return 404, {"error_code": code, "message": f"{what} not found"}


def stored(number):
    return {**schemas[number - 1], "id": number, "guid": str(uuid.UUID(int=number * 0x1234567890ABCDEF1))}


def version_of(subject, version):
    return 200, {**stored(subjects[subject][version - 1]), "subject": subject, "version": version}


def identity(body):
    kind = body.get("schemaType") or "AVRO"
    text = body["schema"] if kind == "PROTOBUF" else json.dumps(json.loads(body["schema"]))
    return {"schema": text, "references": body.get("references") or []} | (
        {} if kind == "AVRO" else {"schemaType": kind}
    )


def get(path):
    known = [stored(number) for number in range(1, len(schemas) + 1)]
    match path:
        case ["schemas", "ids" | "guids", name]:
            found = [schema for schema in known if name in (str(schema["id"]), schema["guid"])]
            return (200, found[0]) if found else not_found(40403, "Schema")
        case ["subjects"]:
            return 200, sorted(subjects)
        case ["subjects", subject, "versions", version] if subject in subjects:
            return version_of(subject, len(subjects[subject]) if version in ("latest", "-1") else int(version))
    return not_found(404, "Route")


def post(path, schema):
    match path:
        case ["subjects", subject, "versions"]:
            schemas.extend([] if schema in schemas else [schema])
            versions, number = subjects.setdefault(subject, []), schemas.index(schema) + 1
            versions.extend([] if number in versions else [number])
            return version_of(subject, versions.index(number) + 1)
        case ["subjects", subject] if subject in subjects:
            found = [at for at, number in enumerate(subjects[subject], 1) if schemas[number - 1] == schema]
            return version_of(subject, found[0]) if found else not_found(40403, "Schema")
    return not_found(40401, "Subject")


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        path = [unquote(part) for part in urlsplit(self.path).path.strip("/").split("/")]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if Path("down").exists():
            status, answer = 503, {"error_code": 50301, "message": "Not ready"}
        elif options.authorization and self.headers.get("Authorization") not in options.authorization:
            status, answer = 401, {"error_code": 401, "message": "Unauthorized"}
        else:
            status, answer = post(path, identity(json.loads(body))) if self.command == "POST" else get(path)
        data = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = answer


server = ThreadingHTTPServer(("127.0.0.1", options.port), Handler)
if options.tls:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(options.tls)
    server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()
