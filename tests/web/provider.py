"""Two OpenID Connect providers on loopback: a real one, and a scripted one whose tokens can be faulty."""

import base64
import hashlib
import json
import secrets
import shutil
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import ECKey

from tests.support.needs import needs

PACKAGE = "oidc-provider@8.8.1"
KEY, OTHER_KEY = (ECKey.generate_key("P-256", {"kid": "1"}) for _ in range(2))
CLAIMS = {"email": "bo@example.com", "email_verified": True, "roles": ["supervisor"]}
CLIENT = {"oidc_client_id": "inbox", "oidc_client_secret": "shh"}


class Handler(BaseHTTPRequestHandler):
    """A sign-in may post `claims` to change, `forge` to sign with another key, or `deny`."""

    def do_GET(self):
        issuer, path = self.server.issuer, urlsplit(self.path).path
        if path == "/keys":
            self.reply(json.dumps({"keys": [KEY.as_dict(private=False)]}))
        else:
            ends = {"authorization_endpoint": "authorize", "token_endpoint": "token", "jwks_uri": "keys"}
            about = {"issuer": issuer, "id_token_signing_alg_values_supported": ["ES256"]}
            self.reply(json.dumps(about | {name: f"{issuer}/{end}" for name, end in ends.items()}))

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode()))
        if self.path == "/token":
            return self.exchange(form)
        asked, code = dict(parse_qsl(urlsplit(self.path).query)), secrets.token_hex()
        self.server.codes[code] = asked, form
        answer = {"error": "access_denied"} if "deny" in form else {"code": code}
        self.send_response(303)
        self.send_header(
            "location", f"{asked['redirect_uri']}?{urlencode(answer | {'state': asked['state']})}"
        )
        return self.end_headers()

    def exchange(self, form):
        asked, chosen = self.server.codes.pop(form["code"])
        proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
        assert proof.decode().rstrip("=") == asked["code_challenge"]
        assert self.headers["authorization"] == f"Basic {base64.b64encode(b'inbox:shh').decode()}"
        now = int(time.time())
        claims = {"iss": self.server.issuer, "sub": "1", "aud": "inbox", "iat": now, "exp": now + 600}
        claims |= CLAIMS | {"nonce": asked["nonce"]} | json.loads(chosen.get("claims", "{}"))
        signed = jwt.encode({"alg": "ES256", "kid": "1"}, claims, OTHER_KEY if "forge" in chosen else KEY)
        self.reply(json.dumps({"access_token": "unused", "token_type": "Bearer", "id_token": signed}))

    def reply(self, body):
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@contextmanager
def real_provider(cache, callback):
    """The npm package oidc-provider. Yields the settings that point at it."""
    node, npm, folder = needs("node"), needs("npm"), cache.mkdir(PACKAGE)
    if not (folder / "installed").exists():
        flags = ["--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run([npm, "install", "--prefix", folder, *flags, PACKAGE], check=True)
        (folder / "installed").touch()
    script = shutil.copy(Path(__file__).with_name("real_provider.mjs"), folder)
    with subprocess.Popen([node, script, callback], stdout=subprocess.PIPE, text=True) as server:
        try:
            issuer = next(line.split()[1] for line in server.stdout if line.startswith("issuer "))
            yield CLIENT | {"oidc_issuer": issuer}
        finally:
            server.terminate()


@contextmanager
def scripted_provider():
    """Yields the settings that point at it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.issuer, server.codes = f"http://127.0.0.1:{server.server_port}", {}
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield CLIENT | {"oidc_issuer": server.issuer}
        finally:
            server.shutdown()
