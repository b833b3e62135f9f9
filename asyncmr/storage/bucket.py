"""Requests to one bucket through obstore, with failures as `OSError`s that hold no credentials."""

import errno
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from asyncmr.errors import MachineError

try:
    from obstore import exceptions, store
except ImportError:
    raise MachineError("s3://, gs:// and az:// need obstore: pip install 'asyncmr[cloud]'") from None

RETRY_SECONDS = 60
_THREADS = 16
_VARIABLE_PREFIXES = {"s3": "AWS_", "gs": "GOOGLE_", "az": "AZURE_"}
_CLIENT_OPTIONS = ("allow_http", "connect_timeout", "proxy_excludes", "proxy_url", "read_timeout", "timeout")
_SECRET_VARIABLE = re.compile(r"(AWS|AZURE|GOOGLE)_.*(KEY|SECRET|TOKEN|PASSWORD)")


class Conflict(OSError):
    """The object is not in the state that a conditional request required."""


class Bucket:
    """Takes credentials, region and endpoint from this process's environment."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.threads = ThreadPoolExecutor(_THREADS, "asyncmr-bucket")
        with self.request(url):
            self.client = store.from_url(
                url,
                client_options=_client_options(url),
                retry_config={"max_retries": 10, "retry_timeout": timedelta(seconds=RETRY_SECONDS)},
            )

    def key(self, path: str) -> str:
        return path[len(self.url) + 1 :]

    @contextmanager
    def request(self, path: str) -> Iterator[str]:
        """Gives the key of `path`, for calls to `client` and nothing else."""
        try:
            yield self.key(path)
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, "No such object", path) from None
        except (exceptions.PreconditionError, exceptions.AlreadyExistsError):
            raise Conflict(errno.ESTALE, "The object was changed by someone else", path) from None
        except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError) as error:
            problem = f"{_describe(error)}. Check the credentials in this machine's environment"
            raise PermissionError(errno.EACCES, problem, path) from None
        except (exceptions.BaseError, OSError, ValueError) as error:
            raise OSError(errno.EIO, _describe(error), path) from None


def _client_options(url: str) -> Any:
    """obstore's 30 s for a whole request is too little for a slow link or a large copy.

    Giving it any option makes it ignore those in the environment, so they are passed on here.
    """
    prefix = _VARIABLE_PREFIXES[url.partition(":")[0]]
    chosen = {name: os.environ.get(prefix + name.upper()) for name in _CLIENT_OPTIONS}
    return {"timeout": "10m", "read_timeout": "2m"} | {name: value for name, value in chosen.items() if value}


def _describe(error: Exception) -> str:
    """The library's message without what can hold a secret: queries, the reply's body, our own keys."""
    text = str(error)
    summary = re.split(r"<\?xml|<Error|\n", text)[0].rstrip(": ")
    summary = re.sub(r"\?\S+|(?<=://)[^/\s]*@", "", summary)
    if code := re.search(r"<Code>(\w+)</Code>", text):
        summary += f" ({code[1]})"
    if "BadScheme" in text:
        summary += ". For an http:// endpoint, set AWS_ALLOW_HTTP=true"
    for name, value in os.environ.items():
        if len(value) >= 8 and _SECRET_VARIABLE.match(name):
            summary = summary.replace(value, f"${name}")
    return summary
