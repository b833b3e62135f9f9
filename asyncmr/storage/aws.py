"""What S3 needs from boto3: the settings in `~/.aws`, a bucket's region, and keys that obstore rejects.

boto3 is slow to import, so this module is loaded only when one of these is needed.
"""

import errno
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cached_property
from typing import Any

from asyncmr.errors import MachineError
from asyncmr.storage.base import Conflict, Unavailable

try:
    import boto3
    import botocore.session
    from botocore import UNSIGNED, exceptions
    from botocore.config import Config
    from botocore.configprovider import ConfiguredEndpointProvider
    from obstore.auth.boto3 import Boto3CredentialProvider
except ImportError:
    raise MachineError("s3:// needs boto3: pip install 'asyncmr[cloud]'") from None

# Credentials from botocore are valid for at least this long, so obstore must not cache them for longer.
_CREDENTIALS_LIFE = timedelta(minutes=10)
_MAKING_CLIENT = threading.Lock()  # A boto3 session is not safe for threads, though its clients are.
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")


class Aws:
    """One bucket, with the settings that the AWS command line would use for it."""

    def __init__(self, bucket: str, is_public: bool) -> None:
        self._bucket = bucket
        with _as_os_error():
            core = botocore.session.get_session()
            self._session = boto3.Session(botocore_session=core)
            self._region = os.environ.get("AWS_REGION") or self._session.region_name or "us-east-1"
            self.ca_file: str | None = core.get_config_variable("ca_bundle")
            in_environment = next(filter(None, map(os.environ.get, _ENDPOINT_VARIABLES)), None)
            in_profile = ConfiguredEndpointProvider(
                core.full_config, core.get_scoped_config(), "s3"
            ).provide()
            self._endpoint: str | None = in_environment or in_profile
            self.has_plain_http_profile = not in_environment and str(in_profile).startswith("http://")
            self.is_anonymous = is_public or self._session.get_credentials() is None

    def obstore_settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {"region": self._region}
        if self._endpoint:
            settings["endpoint"] = self._endpoint
        if self.is_anonymous:
            return settings | {"skip_signature": True}
        provider = Boto3CredentialProvider(self._session, ttl=_CREDENTIALS_LIFE)
        provider.config = {}  # Drop the profile's region, which need not be the bucket's.
        return settings | {"credential_provider": provider}

    def find_region(self) -> str | None:
        """S3 names the region in its answer, even in a refusal."""
        with _as_os_error():
            try:
                reply = self._client.head_bucket(Bucket=self._bucket)
            except exceptions.ClientError as error:
                reply = error.response
        region: str | None = reply["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")
        return region

    def list(self, folder_key: str, recursive: bool) -> dict[str, Any]:
        """In the shape of obstore's `list_with_delimiter`."""
        objects, prefixes = [], []
        with _as_os_error():
            for page in self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket,
                Prefix=f"{folder_key}/" if folder_key else "",
                Delimiter="" if recursive else "/",
            ):
                objects += [
                    {"path": each["Key"].removesuffix("/"), "size": each["Size"], "e_tag": each["ETag"]}
                    for each in page.get("Contents", ())
                ]
                prefixes += [each["Prefix"][:-1] for each in page.get("CommonPrefixes", ())]
        return {"objects": objects, "common_prefixes": prefixes}

    def head(self, key: str) -> dict[str, Any]:
        with _as_os_error():
            reply = self._client.head_object(Bucket=self._bucket, Key=key)
        return {"path": key, "size": reply["ContentLength"], "e_tag": reply["ETag"]}

    def get_range(self, key: str, start: int, end: int, e_tag: str) -> tuple[bytes, int]:
        """The bytes, and the size of the whole object."""
        with _as_os_error():
            reply = self._client.get_object(
                Bucket=self._bucket, Key=key, Range=f"bytes={start}-{end - 1}", IfMatch=e_tag
            )
            return reply["Body"].read(), int(reply["ContentRange"].rpartition("/")[2])

    @cached_property
    def _client(self) -> Any:
        config = Config(
            signature_version=UNSIGNED if self.is_anonymous else None,
            retries={"mode": "standard", "max_attempts": 10},
        )
        with _MAKING_CLIENT:
            return self._session.client("s3", self._region, endpoint_url=self._endpoint, config=config)


@contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except exceptions.ClientError as error:
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        problem = f"{error.operation_name} gave {status} ({error.response.get('Error', {}).get('Code')})"
        if status == 412:
            raise Conflict(errno.ESTALE, problem) from None
        if status >= 500:
            raise Unavailable(errno.EIO, problem) from None
        raise OSError({403: errno.EACCES, 404: errno.ENOENT}.get(status, errno.EIO), problem) from None
    except exceptions.BotoCoreError as error:
        raise OSError(errno.EIO, str(error)) from None
