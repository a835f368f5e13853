"""Debian's Glewlwyd as an OpenID Connect provider on loopback, with all that it keeps in one folder."""

import json
import shutil
import socket
import sqlite3
import subprocess
import time
import urllib.request
from contextlib import ExitStack, closing
from pathlib import Path

SCHEMA = "usr/share/dbconfig-common/data/glewlwyd/install/sqlite3"
# The schema makes this account.
ADMIN = {"username": "admin", "password": "password"}
PASSWORD = "correct horse"
SCOPES = ["openid", "profile", "offline_access"]
CONFIG = """
port = {port}
bind_address = "127.0.0.1"
external_url = "http://127.0.0.1:{port}"
login_url = "login.html"
api_prefix = "api"
static_files_path = "{folder}/webapp/"
static_files_mime_types = (
    {{ extension = ".html", mime_type = "text/html" }},
    {{ extension = ".css", mime_type = "text/css" }},
    {{ extension = ".js", mime_type = "application/javascript" }},
    {{ extension = ".json", mime_type = "application/json" }}
)
log_mode = "console"
log_level = "ERROR"
cookie_secure = 0
admin_scope = "g_admin"
profile_scope = "g_profile"
user_module_path = "{package}/usr/lib/glewlwyd/user"
client_module_path = "{package}/usr/lib/glewlwyd/client"
user_auth_scheme_module_path = "{package}/usr/lib/glewlwyd/scheme"
plugin_module_path = "{package}/usr/lib/glewlwyd/plugin"
hash_algorithm = "SHA512"
database = {{ type = "sqlite3", path = "{folder}/glewlwyd.db" }}
"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def start(stack: ExitStack, port: int, *command: str | Path) -> subprocess.Popen[bytes]:
    """Returns once the program listens. It ends with the stack."""
    process = stack.enter_context(subprocess.Popen(command))
    stack.callback(process.terminate)
    while True:
        assert process.poll() is None, f"{command[0]} has stopped"
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return process
        time.sleep(0.05)


class Glewlwyd:
    def __init__(self, stack: ExitStack, package: Path, folder: Path) -> None:
        port = free_port()
        self.api, self.issuer = f"http://127.0.0.1:{port}/api", f"http://127.0.0.1:{port}/api/oidc"
        direct = urllib.request.ProxyHandler({})
        self.admin = urllib.request.build_opener(direct, urllib.request.HTTPCookieProcessor())
        # Glewlwyd serves no links, and the package's config.json is a link to a folder.
        skipped = shutil.ignore_patterns("config.json")
        shutil.copytree("/usr/share/glewlwyd/webapp", folder / "webapp", ignore=skipped)
        shutil.copy("/usr/share/glewlwyd/templates/config.json", folder / "webapp")
        with closing(sqlite3.connect(folder / "glewlwyd.db")) as database:
            database.executescript(f"PRAGMA synchronous = OFF; {(package / SCHEMA).read_text()}")
        (folder / "glewlwyd.conf").write_text(CONFIG.format(port=port, package=package, folder=folder))
        self.process = start(stack, port, package / "usr/bin/glewlwyd", f"--config-file={folder}/glewlwyd.conf")
        self.call("POST", "auth", ADMIN)
        self.keep_groups()
        self.call("PUT", "scope/openid", {"password_required": True, "scheme": {}})
        for scope in SCOPES[1:]:
            self.call("POST", "scope", {"name": scope, "display_name": scope, "password_required": True, "scheme": {}})
        self.speak_openid_connect()

    def call(self, method: str, path: str, body: object = None) -> None:
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{self.api}/{path}", json.dumps(body).encode(), headers, method=method)
        self.admin.open(request, timeout=30).close()

    def keep_groups(self) -> None:
        properties = {"groups": {"multiple": True, "read": True, "write": True}}
        parameters = {"use-glewlwyd-connection": True, "data-format": properties}
        self.call("PUT", "mod/user/database", {"order_rank": 0, "readonly": False, "parameters": parameters})
        self.call("PUT", "mod/user/database/reset")

    def speak_openid_connect(self) -> None:
        key = subprocess.check_output(["openssl", "genrsa", "2048"], text=True)
        public = subprocess.check_output(["openssl", "pkey", "-pubout"], input=key, text=True)
        claims = {"preferred_username": "username", "groups": "groups"}
        parameters = {
            "iss": self.issuer,
            "jwt-type": "rsa",
            "jwt-key-size": "256",
            "key": key,
            "cert": public,
            "jwks-show": True,
            # Without it, userinfo takes every access token for an expired one.
            "access-token-duration": 3600,
            "auth-type-code-enabled": True,
            "auth-type-refresh-enabled": True,
            # The strictest choice: a refresh token that is used twice ends the login.
            "refresh-token-one-use": "always",
            "pkce-allowed": True,
            "pkce-required": True,
            "subject-type": "public",
            "allowed-scope": SCOPES,
            "claims": [
                {"name": claim, "user-property": source, "type": "string", "mandatory": True}
                for claim, source in claims.items()
            ],
        }
        self.call("POST", "mod/plugin", {"module": "oidc", "name": "oidc", "parameters": parameters})

    def add_client(self, secret: str, redirect_uris: list[str]) -> None:
        self.client = {
            "client_id": "slotwise",
            "name": "Slotwise",
            "confidential": True,
            "client_secret": secret,
            "token_endpoint_auth_method": ["client_secret_basic"],
            "authorization_type": ["code", "refresh_token"],
            "redirect_uri": redirect_uris,
            "scope": [],
        }
        self.call("POST", "client", self.client)

    def change_secret(self, secret: str) -> None:
        self.call("PUT", "client/slotwise", self.client | {"client_secret": secret})

    def add_user(self, name: str, groups: list[str]) -> None:
        self.call("POST", "user", {"username": name, "password": PASSWORD, "scope": SCOPES, "groups": groups})

    def set_groups(self, name: str, groups: list[str]) -> None:
        self.call("PUT", f"user/{name}", {"scope": SCOPES, "groups": groups, "enabled": True})

    def disable_user(self, name: str) -> None:
        """Glewlwyd goes on renewing a disabled user's tokens, and tells no client, so they are revoked as well."""
        self.call("DELETE", f"oidc/token?impersonate={name}")
        self.call("PUT", f"user/{name}", {"scope": SCOPES, "enabled": False})

    def delete_user(self, name: str) -> None:
        self.call("DELETE", f"user/{name}")
