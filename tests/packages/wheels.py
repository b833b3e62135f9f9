"""Small wheels, written by hand, and an index on loopback that serves them."""

import base64
import threading
import zipfile
from contextlib import contextmanager
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def wheel(folder, name, version, source="", requires=(), files=None):
    """Its module has `VERSION`, and its command of the same name prints that for each line of input."""
    info = f"{name}-{version}.dist-info"
    main = "def main():\n    import sys\n    for line in sys.stdin: print(VERSION)\n"
    contents = {
        **(files or {f"{name}/__init__.py": f"VERSION = {version!r}\n{main}{source}"}),
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {each}\n" for each in requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    contents[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*contents, f"{info}/RECORD"])
    path = Path(folder, f"{name}-{version}-py3-none-any.whl")
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in contents.items():
            archive.writestr(member, text)
    return path


class Index(ThreadingHTTPServer):
    """Serves a folder's wheels to those who give `login`. Downloads wait while `gate` is clear."""

    def __init__(self, folder, login):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.login = Path(folder), login
        self.url = f"http://{login}{'@' if login else ''}127.0.0.1:{self.server_port}/simple"
        self.requests, self.downloads, self.refuses_downloads = [], [], False
        self.gate = threading.Event()
        self.gate.set()

    def handle_error(self, *_):
        """A client that was killed has hung up."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        index, name = self.server, self.path.strip("/").rpartition("/")[2]
        index.requests.append(self.path)
        expected = f"Basic {base64.b64encode(index.login.encode()).decode()}"
        if index.login and self.headers["Authorization"] != expected:
            return self.send_error(401)
        if name.endswith(".metadata"):
            with zipfile.ZipFile(index.folder / name.removesuffix(".metadata")) as archive:
                return self._send(archive.read("-".join(name.split("-")[:2]) + ".dist-info/METADATA"))
        if name.endswith(".whl"):
            index.downloads.append(name)
            index.gate.wait()
            if index.refuses_downloads:
                return self.send_error(403)
            return self._send((index.folder / name).read_bytes())
        links = (
            f'<a href="/files/{path.name}#sha256={sha256(path.read_bytes()).hexdigest()}" '
            f'data-core-metadata="true">{path.name}</a>'
            for path in index.folder.glob(f"{name}-*.whl")
        )
        return self._send("".join(links).encode())

    def do_HEAD(self):
        self.send_error(405)

    def _send(self, body):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder, login=""):
    with Index(folder, login) as index:
        threading.Thread(target=index.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield index
        finally:
            index.gate.set()
            index.shutdown()
