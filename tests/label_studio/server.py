"""Label Studio, as `make label-studio` installs it, on loopback and cut off from the internet."""

import secrets

import requests
from requests.adapters import HTTPAdapter, Retry

from pool_stream.demo.servers.cache import quiet
from pool_stream.demo.servers.process import HOST, LocalServer
from tests.support.manual import ROOT

PROGRAM = ROOT / ".venv-label-studio/bin/label-studio"


class LocalLabelStudio(LocalServer):
    title = "Label-Studio"

    def __init__(self):
        super().__init__(quiet)
        self.port = self.reserve_port()
        self.url = f"http://{HOST}:{self.port}"
        self.user, self.password, self.token = "reviewer@example.com", secrets.token_hex(8), secrets.token_hex(20)
        self._dead_end = f"http://{HOST}:{self.reserve_port()}"

    def _prepare(self):
        settings = {
            "COLLECT_ANALYTICS": "false",
            "LATEST_VERSION_CHECK": "false",
            "SENTRY_DSN": "",
            "FRONTEND_SENTRY_DSN": "",
            "FEATURE_FLAGS_OFFLINE": "true",
            "BASE_DATA_DIR": self.folder,
            "USERNAME": self.user,
            "PASSWORD": self.password,
            "USER_TOKEN": self.token,
            "ENABLE_LEGACY_API_TOKEN": "true",
        }
        environment = [f"LABEL_STUDIO_{name}={value}" for name, value in settings.items()]
        # Its tips, which it fetches from GitHub, have no switch. This proxy is a port of ours that nothing listens on.
        environment += [f"http_proxy={self._dead_end}", f"https_proxy={self._dead_end}", f"no_proxy={HOST}"]
        environment += [f"XDG_CONFIG_HOME={self.folder}", f"XDG_DATA_HOME={self.folder}"]
        return ["env", *environment, PROGRAM, "start", "--no-browser", "--internal-host", HOST, "-p", str(self.port)]

    def _is_ready(self):
        try:
            return requests.get(f"{self.url}/health", timeout=30).ok
        except requests.ConnectionError:
            return False

    def api(self, method, path, **arguments):
        headers = {"Authorization": f"Token {self.token}"}
        with requests.Session() as session:
            # Its listing fails with 500 if a task is deleted meanwhile.
            session.mount(self.url, HTTPAdapter(max_retries=Retry(3, status_forcelist=[500], allowed_methods=["GET"])))
            response = session.request(method, f"{self.url}/api/{path}", headers=headers, timeout=60, **arguments)
        assert response.ok, response.text
        return response.json()
