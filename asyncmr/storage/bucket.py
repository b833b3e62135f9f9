"""Requests to one bucket through obstore, with failures as `OSError`s that hold no credentials.

The first request is preceded by a short probe. It finds a mistyped endpoint in seconds, and a bucket in
another region. Once the store has answered, each request is retried for minutes.
"""

import errno
import os
import re
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asyncmr.errors import MachineError
from asyncmr.storage.base import Conflict, Unavailable

try:
    from obstore import exceptions, store
except ImportError:
    raise MachineError("s3://, gs:// and az:// need obstore: pip install 'asyncmr[cloud]'") from None

if TYPE_CHECKING:
    from asyncmr.storage.aws import Aws

RETRY_SECONDS = 180.0
"""obstore reuses a request's signature when it retries, so it advises less than five minutes."""
_QUICK_RETRY_SECONDS = 3.0
_SEEK_CREDENTIALS_SECONDS = 10.0
_THREADS = 16
_VARIABLE_PREFIXES = {"s3": "AWS_", "gs": "GOOGLE_", "az": "AZURE_"}
_CLIENT_OPTIONS = ("allow_http", "connect_timeout", "proxy_excludes", "proxy_url", "read_timeout", "timeout")
_SECRET_VARIABLE = re.compile(r"(AWS|AZURE|GOOGLE)_.*(KEY|SECRET|TOKEN|PASSWORD)")
# obstore has no error class or field for these cases, so they can be told only from its message.
_STATUS = re.compile(r"status code: (\d{3})")
_WRONG_REGION = re.compile(r"redirect without LOCATION|status code: (301|400)")
_NO_REPLY = "HTTP error:"
_REJECTED_KEY = re.compile(r"(^|/)\.{0,2}(/|$)|[\x00-\x1f\x7f]")


class Bucket:
    """Takes credentials, region and endpoint from this process's environment and the user's files."""

    client: Any
    quick_client: Any
    """Like `client`, but gives up after seconds, where `client` retries for minutes."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.threads = ThreadPoolExecutor(_THREADS, "asyncmr-bucket")
        self._scheme, _, self._name = url.partition("://")
        self._connecting = threading.Lock()
        self._is_connected = False
        self._connected_at = 0.0
        self._found_no_credentials = False

    def key(self, path: str) -> str:
        return path[len(self.url) + 1 :]

    @contextmanager
    def request(self, path: str) -> Iterator[str]:
        """Connects if need be, and gives the key of `path`. Errors in the block become `OSError`s."""
        try:
            with self._connecting:
                if not self._is_connected:
                    self._connect(self.key(path))
            yield self.key(path)
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, "No such object", path) from None
        except exceptions.PreconditionError, exceptions.AlreadyExistsError, Conflict:
            raise Conflict(errno.ESTALE, "The object was changed by someone else", path) from None
        except (exceptions.BaseError, OSError, ValueError) as error:
            raise self._as_os_error(error, path) from None

    def head(self, path: str) -> Any:
        with self._looking_up(path), self.request(path) as key:
            return self._aws.head(key) if self._needs_boto3(key) else self.client.head(key)

    def get(self, path: str, quick: bool = False) -> tuple[bytes, Any]:
        """A small object, and what `head` says of it."""
        with self._looking_up(path), self.request(path) as key:
            reply = (self.quick_client if quick else self.client).get(key)
            meta = reply.meta
            return bytes(reply.bytes()), meta

    def get_range(self, path: str, start: int, end: int, e_tag: str) -> tuple[Any, int]:
        """A buffer, and the size of the whole object. Raises `Conflict` if that has another ETag."""
        with self.request(path) as key:
            if self._needs_boto3(key):
                return self._aws.get_range(key, start, end, e_tag)
            reply = self.client.get(key, options={"range": (start, end), "if_match": e_tag or None})
            size_bytes = reply.meta["size"]
            return reply.buffer(), size_bytes

    def list(self, folder: str, recursive: bool) -> Any:
        """A dict of the files, as `objects`, and unless `recursive` the folders, as `common_prefixes`."""
        with self.request(folder) as key:
            if not self._needs_boto3(key):
                try:
                    if not recursive:
                        return self.client.list_with_delimiter(key or None)
                    pages = self.client.list(key or None, chunk_size=1000)
                    return {"objects": [meta for page in pages for meta in page]}
                except exceptions.InvalidPathError:
                    if self._scheme != "s3":
                        raise
            return self._aws.list(key, recursive)

    def has_keys_below(self, folder: str) -> bool:
        with self.request(folder) as key:
            if self._needs_boto3(key):
                return any(self._aws.list(key, recursive=False).values())
            try:
                return bool(next(iter(self.client.list(key or None, chunk_size=1)), None))
            except exceptions.InvalidPathError:
                return True

    def _needs_boto3(self, key: str) -> bool:
        """S3 allows keys such as `a//b`, which obstore can neither list nor read."""
        return self._scheme == "s3" and bool(key) and _REJECTED_KEY.search(key) is not None

    @contextmanager
    def _looking_up(self, path: str) -> Iterator[None]:
        """S3 answers 403 for a missing key, unless the caller may list the whole bucket."""
        try:
            yield
        except PermissionError:
            listing = self.list(path.rpartition("/")[0], recursive=False)
            if any(meta["path"] == self.key(path) for meta in listing["objects"]):
                raise
            raise FileNotFoundError(errno.ENOENT, "No such object", path) from None

    @cached_property
    def _aws(self) -> Aws:
        from asyncmr.storage.aws import Aws

        return Aws(self._name, _is_told_not_to_sign())

    def _connect(self, key: str) -> None:
        settings: dict[str, Any] = {}
        options = _client_options(self._scheme)
        ca_file = os.environ.get("AWS_CA_BUNDLE") if self._scheme == "s3" else None
        if self._scheme == "s3" and not _environment_has_aws_credentials():
            self.__dict__.pop("_aws", None)
            settings, ca_file = self._aws.obstore_settings(), self._aws.ca_file
            self._found_no_credentials = self._aws.is_anonymous
            if self._aws.has_plain_http_profile:
                options["allow_http"] = True
        if ca_file:
            options["root_certificate"] = _read_certificates(ca_file)
        self._make_clients(settings, options)
        try:
            self.quick_client.head("_" if _REJECTED_KEY.search(key) else key)
        except (exceptions.BaseError, OSError) as error:
            if _NO_REPLY in str(error):
                raise
            is_elsewhere = self._scheme == "s3" and _WRONG_REGION.search(str(error))
            if is_elsewhere and (region := self._aws.find_region()):
                self._make_clients(settings | {"region": region}, options)
        self._is_connected, self._connected_at = True, time.monotonic()

    def _make_clients(self, settings: dict[str, Any], options: Any) -> None:
        def client(retry_seconds: float) -> Any:
            retries: Any = {
                "max_retries": 1000,
                "retry_timeout": timedelta(seconds=retry_seconds),
                "backoff": {"base": 3, "max_backoff": timedelta(seconds=max(0.1, retry_seconds / 18))},
            }
            return store.from_url(self.url, client_options=options, retry_config=retries, **settings)

        self.client = client(RETRY_SECONDS)
        self.quick_client = client(min(RETRY_SECONDS, _QUICK_RETRY_SECONDS))

    def _as_os_error(self, error: Exception, path: str) -> OSError:
        problem = _describe(error)
        reply = _STATUS.search(str(error))
        status = int(reply[1]) if reply else 0
        refusals = (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError, PermissionError)
        if isinstance(error, refusals) or status in (401, 403):
            if self._found_no_credentials:
                # Look for credentials again soon: the metadata service may have been down for a moment.
                self._is_connected = time.monotonic() - self._connected_at < _SEEK_CREDENTIALS_SECONDS
                return PermissionError(errno.EACCES, f"{problem}. This machine has no AWS credentials", path)
            return PermissionError(errno.EACCES, f"{problem}. Check this machine's credentials", path)
        if isinstance(error, Unavailable) or status >= 500 or status in (408, 429) or _NO_REPLY in str(error):
            return Unavailable(errno.EIO, problem, path)
        return OSError(errno.EIO, problem, path)


def _is_told_not_to_sign() -> bool:
    return os.environ.get("AWS_SKIP_SIGNATURE", "").lower() in ("1", "true", "on", "yes", "y")


def _environment_has_aws_credentials() -> bool:
    """If it has, obstore finds them itself, and boto3 need not be imported."""
    has_keys = bool(os.environ.get("AWS_ACCESS_KEY_ID"))
    return (has_keys or _is_told_not_to_sign()) and not os.environ.get("AWS_PROFILE")


def _read_certificates(path: str) -> bytes:
    try:
        return Path(path).expanduser().read_bytes()
    except OSError as error:  # A `FileNotFoundError` would be taken to mean a missing object.
        raise ValueError(f"cannot read the CA bundle {path}: {error.strerror}") from None


def _client_options(scheme: str) -> dict[str, Any]:
    """obstore's 30 s for a whole request is too little for a slow link or a large copy.

    Giving it any option makes it ignore those in the environment, so they are passed on here.
    """
    chosen = {name: os.environ.get(_VARIABLE_PREFIXES[scheme] + name.upper()) for name in _CLIENT_OPTIONS}
    return {"timeout": "10m", "read_timeout": "2m"} | {name: value for name, value in chosen.items() if value}


def _describe(error: Exception) -> str:
    """The library's message without what can hold a secret: queries, the reply's body, our own keys."""
    text = getattr(error, "strerror", None) or str(error)
    summary = re.split(r"<\?xml|<Error|\n", text)[0].rstrip(": ")
    summary = re.sub(r"\?\S+|(?<=://)[^/\s]*@", "", summary)
    if code := re.search(r"<Code>(\w+)</Code>", text):
        summary += f" ({code[1]})"
    if "BadScheme" in text:
        summary += ". For an http:// endpoint, set AWS_ALLOW_HTTP=true"
    if "InvalidCertificate" in text:
        summary += ". The store's certificate is not trusted: for a private CA, set AWS_CA_BUNDLE"
    for name, value in os.environ.items():
        if len(value) >= 8 and _SECRET_VARIABLE.match(name):
            summary = summary.replace(value, f"${name}")
    return summary
