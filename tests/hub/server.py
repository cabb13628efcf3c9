"""The part of the Hub's HTTP interface that `huggingface_hub` uses for a model, on loopback and in memory."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_test"
COMMIT = "c" * 40
_REPO = r"([\w.-]+/[\w.-]+)"
_IN_LFS = (".pt", ".onnx")


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}  # By id: the files, by path.
        self.private, self.objects, self.messages, self.requests = set(), {}, [], []


@contextmanager
def running_hub():
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=[0.05], daemon=True).start()
        yield hub
        hub.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def route(self):
        path = unquote(urlsplit(self.path).path)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(path)
        if self.command == "POST" and self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self.reply({"error": "Invalid credentials"}, 401)
        for pattern, answer in _ROUTES.items():
            if found := re.fullmatch(pattern, path):
                if _REPO in pattern and found[1] not in self.server.repos:
                    return self.reply({"error": "Not found"}, 404, {"X-Error-Code": "RepoNotFound"})
                return answer(self, *found.groups())
        return self.reply({"error": "No such route"}, 404)

    do_GET = do_HEAD = do_POST = do_PUT = route

    def reply(self, content, status=200, headers=None):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    def log_message(self, *_):
        pass

    def create(self):
        asked = json.loads(self.body)
        repo = f"{asked['organization'] or 'me'}/{asked['name']}"
        exists = repo in self.server.repos
        if not exists and (asked.get("private") or asked.get("visibility") == "private"):
            self.server.private.add(repo)
        self.server.repos.setdefault(repo, {})
        self.reply({"url": f"{self.server.url}/{repo}"}, 409 if exists else 200)

    def preupload(self, repo):
        paths = [each["path"] for each in json.loads(self.body)["files"]]
        modes = {path: "lfs" if path.endswith(_IN_LFS) else "regular" for path in paths}
        self.reply(
            {"files": [{"path": path, "uploadMode": mode, "shouldIgnore": False} for path, mode in modes.items()]}
        )

    def batch(self, repo):
        objects = json.loads(self.body)["objects"]
        upload = [each | {"actions": {"upload": {"href": f"{self.server.url}/lfs/{each['oid']}"}}} for each in objects]
        self.reply({"transfer": "basic", "objects": upload})

    def store(self, oid):
        self.server.objects[hashlib.sha256(self.body).hexdigest()] = self.body
        self.reply({})

    def commit(self, repo):
        for line in map(json.loads, self.body.splitlines()):
            kind, value = line["key"], line["value"]
            if kind == "header":
                self.server.messages.append(value["summary"])
            elif kind == "deletedFile":
                del self.server.repos[repo][value["path"]]
            else:
                content = self.server.objects[value["oid"]] if kind == "lfsFile" else base64.b64decode(value["content"])
                self.server.repos[repo][value["path"]] = content
        self.reply({"commitUrl": f"{self.server.url}/{repo}/commit/{COMMIT}", "commitOid": COMMIT})

    def info(self, repo):
        files = [{"rfilename": path} for path in self.server.repos[repo]]
        self.reply({"id": repo, "sha": COMMIT, "private": repo in self.server.private, "siblings": files})

    def tree(self, repo):
        files = self.server.repos[repo].items()
        self.reply([{"type": "file", "path": path, "size": len(data), "oid": _etag(data)} for path, data in files])

    def resolve(self, repo, path):
        content = self.server.repos[repo][path]
        self.reply(content, headers={"X-Repo-Commit": COMMIT, "ETag": f'"{_etag(content)}"'})


def _etag(content):
    return hashlib.sha1(content).hexdigest()


_ROUTES = {
    "/api/repos/create": _Handler.create,
    "/api/validate-yaml": lambda handler: handler.reply({}),
    f"/api/models/{_REPO}/preupload/main": _Handler.preupload,
    f"/api/models/{_REPO}/commit/main": _Handler.commit,
    rf"/api/models/{_REPO}/tree/\w+": _Handler.tree,
    rf"/api/models/{_REPO}(?:/revision/\w+)?": _Handler.info,
    rf"/{_REPO}\.git/info/lfs/objects/batch": _Handler.batch,
    r"/lfs/(\w+)": _Handler.store,
    rf"/{_REPO}/resolve/\w+/(.+)": _Handler.resolve,
}
