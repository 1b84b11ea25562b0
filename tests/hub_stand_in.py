"""As much of the Hub's HTTP interface as the real client needs to push and download, on a loopback port."""

import json
import re
from base64 import b64decode
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_stand_in_token"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}  # repo -> branch or commit -> path -> bytes
        self.private, self.downloads = set(), []


def commit_of(files):
    return sha1(repr(sorted(files.items())).encode()).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        hub, path = self.server, urlsplit(self.path).path
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if path == "/api/repos/create":
            wanted = json.loads(body)
            repo = f"{wanted['organization'] or 'me'}/{wanted['name']}"
            hub.repos.setdefault(repo, {"main": {}})
            if wanted.get("private") or wanted.get("visibility") == "private":
                hub.private.add(repo)
            return self.reply({"url": f"{hub.url}/{repo}"})
        if not (match := re.fullmatch("/api/models/(.+)/(preupload|commit|branch)/(.+)", path)):
            return self.reply({})
        repo, action, branch = match.groups()
        files = hub.repos[repo].setdefault(branch, {})
        if action == "preupload":
            return self.reply(
                {"files": [f | {"uploadMode": "regular", "shouldIgnore": False} for f in json.loads(body)["files"]]}
            )
        if action == "commit":
            lines = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
            files.update({line["path"]: b64decode(line["content"]) for line in lines})
            hub.repos[repo][commit_of(files)] = dict(files)
        self.reply({"commitUrl": f"{hub.url}/{repo}/commit/{commit_of(files)}", "commitOid": commit_of(files)})

    def do_GET(self):
        hub = self.server
        match = re.fullmatch("/(.+?/.+?)/resolve/(.+?)/(.+)", unquote(urlsplit(self.path).path))
        repo, revision, name = match.groups() if match else (None,) * 3
        if repo not in hub.repos or (repo in hub.private and self.headers["Authorization"] != f"Bearer {TOKEN}"):
            return self.reply({}, 404, {"X-Error-Code": "RepoNotFound"})
        if (files := hub.repos[repo].get(revision)) is None:
            return self.reply({}, 404, {"X-Error-Code": "RevisionNotFound"})
        if name not in files:
            return self.reply({}, 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit_of(files)})
        hub.downloads.append(name)
        self.reply(files[name], 200, {"X-Repo-Commit": commit_of(files), "ETag": f'"{sha1(files[name]).hexdigest()}"'})

    do_HEAD = do_GET

    def reply(self, content, status=200, headers=()):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for header in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
