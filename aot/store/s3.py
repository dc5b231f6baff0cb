"""A store in an S3 bucket, or on any server that speaks S3."""

import base64
import hashlib
import os
import re
import ssl
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from aot.base.background import Task
from aot.base.codec import parse_switch
from aot.base.locks import lock
from aot.base.logs import DEBUG, log
from aot.base.redaction import redact
from aot.base.retry import Attempt, Retrier, Timeouts, Transient
from aot.errors import StoreError, UnreachableError, UsageError
from aot.store.base import Listing, Store, check_key, check_size, is_mutable

try:
    import boto3
    import urllib3
    from botocore import UNSIGNED, exceptions
    from botocore.config import Config
    from botocore.parsers import ResponseParserError
    from urllib3.util.ssl_match_hostname import CertificateError
except ModuleNotFoundError:
    raise StoreError(
        "an s3:// store needs boto3. Install cute-aot with its `s3` extra: pip install '.[s3]'."
    ) from None

T = TypeVar("T")

_TRANSIENT_CODES = (
    *("RequestTimeout", "SlowDown", "BadDigest", "IncompleteBody", "OperationAborted"),
    "ConditionalRequestConflict",
    *("Throttling", "IDPCommunicationError"),  # from STS, when a role is assumed
)
# botocore itself asks a container's credential endpoint for 3 s, so this allows a second round.
_CREDENTIAL_SECONDS = 5
_CREDENTIAL_ADVICE = (
    "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, "
    "or AOT_S3_ANONYMOUS=1 for a public bucket."
)
_RENEW = "Renew the credentials, as with `aws sso login`."
_ADVICE = {
    **dict.fromkeys(("ExpiredToken", "InvalidToken", "TokenRefreshRequired"), _RENEW),
    **dict.fromkeys(("InvalidAccessKeyId", "SignatureDoesNotMatch"), "Check the credentials."),
    "RequestTimeTooSkewed": "Set this machine's clock, which differs from the server's.",
}
_DENIAL_ADVICE = (
    "Check the credentials, and that their policy allows this and s3:ListBucket. "
    "The bucket may also need AOT_S3_KMS_KEY or AOT_S3_REQUESTER_PAYS=1."
)
# S3 allows a key 1024 bytes, and ours take up to 256.
_LONGEST_PREFIX = 768
_NETWORK = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    urllib3.exceptions.HTTPError,
    OSError,
)


class _Outdated(StoreError):
    """The server does not accept the credentials, which may have been replaced since."""


class _Unsupported(StoreError):
    """The server lacks something that the request needs."""


class S3Store(Store):
    parallelism = 16
    page_size = 1000

    def __init__(self, url: str, timeouts: Timeouts) -> None:
        self.url, self._timeouts = url, timeouts
        self._bucket, self._prefix = _split(url)
        self._is_anonymous, is_paying = map(_switch, ("AOT_S3_ANONYMOUS", "AOT_S3_REQUESTER_PAYS"))
        self._place = {"Bucket": self._bucket} | (
            {"RequestPayer": "requester"} if is_paying else {}
        )
        kms = os.environ.get("AOT_S3_KMS_KEY")
        self._encryption = {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": kms} if kms else {}
        self._takes_md5 = True
        # This does every import and finds wrong settings, and waits for no credentials.
        session, client = self._new_client(None, is_signed=False)
        self._session: Any = session
        self._connection: Task[Any] | None = None
        self._connected: Any = None
        self._process = os.getpid()
        what = f"{url} at {client.meta.endpoint_url}"
        self._retry = Retrier(timeouts, what, "Check AWS_ENDPOINT_URL and the network.")

    def _new_client(self, session: Any, is_signed: bool) -> tuple[Any, Any]:
        config = Config(
            connect_timeout=self._timeouts.request,
            read_timeout=self._timeouts.request,
            retries={"total_max_attempts": 1},
            max_pool_connections=4 * self.parallelism,
            # Servers disagree on the newer checksums, so `put` chooses its own.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
            **({} if is_signed else {"signature_version": UNSIGNED}),
        )
        try:
            session = session or boto3.Session()
            return session, session.client("s3", config=config)
        except exceptions.CredentialRetrievalError as error:
            raise Transient(str(error).strip()) from None
        except (exceptions.BotoCoreError, ValueError, LookupError, OSError) as error:
            message = f"cannot use {self.url}: {error}. Check the AWS settings."
            raise StoreError(redact(message)) from None

    def _connect(self, _: Attempt) -> Any:
        # A session keeps the credentials that it first found, so each is used once.
        unused, self._session = self._session, None
        session, client = self._new_client(unused, not self._is_anonymous)
        # botocore hides a failure of EC2's metadata service, and never asks it again.
        is_disabled = os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true"
        if not (is_disabled or self._is_anonymous) and session.get_credentials() is None:
            raise Transient("there are no credentials, and no instance role answered")
        return client

    def _client(self, refused: Any = None) -> Any:
        """Return a client other than `refused`. All threads share one search for credentials."""
        what = f"the credentials for {self.url}"
        with lock(self.url):
            # A forked child must not share its parent's connections.
            if self._process != os.getpid() or (refused and refused is self._connected):
                self._connection, self._process = None, os.getpid()
            if not (connection := self._connection):
                timeouts = self._timeouts._replace(connect=_CREDENTIAL_SECONDS)
                retry, self._connected = Retrier(timeouts, what, _CREDENTIAL_ADVICE), None
                connection = self._connection = Task(lambda: retry(self._connect, timed=False))
        # A credential process may ask a command's user for a code. No compile waits for that.
        is_attended = os.isatty(0) and not os.environ.get("AOT_JIT")
        seconds = max(self._timeouts.outage, 3 * _CREDENTIAL_SECONDS)
        if not connection.wait(None if is_attended else seconds):
            advice = "Check the profile's credential_process."
            raise UnreachableError(f"{what} did not come in {seconds:g} s. {advice}")
        try:
            client = self._connected = connection.result()
        except StoreError:
            self._connection = None
            raise
        return client

    def get(self, key: str) -> bytes | None:
        def request(client: Any, attempt: Attempt) -> bytes | None:
            try:
                reply = client.get_object(Key=self._key(key), **self._place)
            except exceptions.ClientError as error:
                if error.response["Error"].get("Code") == "NoSuchKey":
                    return None
                raise
            with reply["Body"]:
                check = partial(check_size, self.url, key)
                data = attempt.read(reply["Body"].read, reply.get("ContentLength"), check)
            # SeaweedFS answers a GET of a key's prefix with no body and no ETag.
            return data if data or reply.get("ETag", "").strip('"') else None

        return self._send("read", key, request)

    def put(self, key: str, data: bytes, *, if_absent: bool = False) -> None:
        check_size(self.url, key, len(data))
        headers = {"Key": self._key(key), **self._place, **self._encryption}
        # CloudFront ignores a request's `no-cache`, and obeys the object's.
        headers |= {"CacheControl": "no-cache"} if is_mutable(key) else {}
        headers |= {"IfNoneMatch": "*"} if if_absent else {}

        def send(name: str, checksum: bytes) -> None:
            def request(client: Any, attempt: Attempt) -> None:
                attempt.allow_for(len(data))
                try:
                    client.put_object(
                        Body=data, **headers, **{name: base64.b64encode(checksum).decode()}
                    )
                except exceptions.ClientError as error:
                    if error.response["Error"].get("Code") != "PreconditionFailed":
                        raise

            self._send("write", key, request)

        # Every server checks MD5 but S3 Express, which refuses it.
        if self._takes_md5:
            with suppress(_Unsupported):
                return send("ContentMD5", hashlib.md5(data, usedforsecurity=False).digest())
        send("ChecksumCRC32", zlib.crc32(data).to_bytes(4, "big"))
        self._takes_md5 = False
        return None

    def scan(self, prefix: str) -> Iterator[Listing]:
        options = {"Prefix": self._key(prefix.removesuffix("/")) + "/", "MaxKeys": self.page_size}

        def request(client: Any, _: Attempt) -> Any:
            return client.list_objects_v2(**self._place, **options)

        while True:
            page = self._send("list", prefix, request)
            for item in page.get("Contents", ()):
                if not item["Key"].endswith("/"):
                    key = item["Key"].removeprefix(self._prefix)
                    yield Listing(key, item["Size"], item["LastModified"].timestamp())
            if not page.get("IsTruncated"):
                return
            options["ContinuationToken"] = page["NextContinuationToken"]

    def delete(self, key: str) -> None:
        def request(client: Any, _: Attempt) -> None:
            try:
                client.delete_object(Key=self._key(key), **self._place)
            except exceptions.ClientError as error:
                # S3 answers 204 for an absent key, and Google Cloud Storage answers 404.
                if error.response["Error"].get("Code") != "NoSuchKey":
                    raise

        self._send("delete", key, request)

    def _key(self, key: str) -> str:
        return self._prefix + check_key(key)

    def _send(self, action: str, key: str, request: Callable[[Any, Attempt], T]) -> T:
        log(__name__, DEBUG, "%s %s/%s", action, self.url, key)
        client = self._client()

        def translated(attempt: Attempt) -> T:
            try:
                return request(client, attempt)
            except exceptions.ClientError as error:
                raise self._translate_error(action, key, error.response) from None
            except exceptions.SSLError as error:
                if not _is_distrust(error.kwargs["error"]):
                    raise Transient(f"TLS failed: {error.kwargs['error']}") from None
                message = f"cannot trust the server of {self.url}: {error}. Check AWS_CA_BUNDLE."
                raise StoreError(redact(message)) from None
            except _NETWORK as error:
                raise Transient(type(error).__name__) from None
            except exceptions.CredentialRetrievalError as error:
                raise Transient(str(error).strip()) from None
            except exceptions.NoCredentialsError:
                message = f"there are no credentials for {self.url}. {_CREDENTIAL_ADVICE}"
                raise _Outdated(message) from None
            except exceptions.BotoCoreError as error:
                raise StoreError(redact(f"cannot {action} {self.url}/{key}: {error}")) from None
            except ResponseParserError:
                raise Transient("the reply was cut or is not S3's") from None

        with suppress(_Outdated):
            return self._retry(translated)
        client = self._client(refused=client)
        return self._retry(translated)

    def _translate_error(self, action: str, key: str, reply: Any) -> Exception:
        # The server's own text is left out, as it can repeat the access key.
        code = reply["Error"].get("Code") or "no code"
        status = reply["ResponseMetadata"].get("HTTPStatusCode", 0)
        # botocore puts the status in place of a code that it could not read.
        kind = reply["ResponseMetadata"].get("HTTPHeaders", {}).get("content-type", "")
        if code == str(status) and "xml" in kind:
            return Transient(f"its {status} reply was cut")
        if (status >= 500 and status != 501) or status in (408, 429) or code in _TRANSIENT_CODES:
            return Transient(f"it answered {status} {code}")
        if code == "NoSuchBucket":
            advice = "Create it, or correct the store's address."
            return StoreError(f"the bucket {self._bucket!r} does not exist. {advice}")
        refusal = f"S3 refused to {action} {self.url}/{key}: {status} {code}."
        if code in _ADVICE:
            return _Outdated(f"{refusal} {_ADVICE[code]}")
        if status == 501:
            return _Unsupported(f"{refusal} Use a server that supports this request.")
        if status in (401, 403) or code.startswith("KMS"):
            return StoreError(f"{refusal} {_DENIAL_ADVICE}")
        return StoreError(f"{refusal} Check AWS_ENDPOINT_URL and AWS_DEFAULT_REGION.")


def _switch(variable: str) -> bool:
    return parse_switch(os.environ.get(variable) or "0", variable)


def _split(url: str) -> tuple[str, str]:
    """Return the bucket, and the prefix with its final slash. Raises `UsageError`."""
    bucket, _, path = url.removeprefix("s3://").partition("/")
    parts = [part for part in path.split("/") if part]
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,254}", bucket):
        advice = (
            "Write s3://bucket/prefix. Give the server in AWS_ENDPOINT_URL, "
            "and credentials in the usual AWS settings."
        )
    elif {".", ".."} & set(parts) or len(path.encode()) > _LONGEST_PREFIX:
        advice = f"Its prefix may have up to {_LONGEST_PREFIX} bytes, and no part that is . or .."
    else:
        return bucket, "".join(f"{part}/" for part in parts)
    raise UsageError(f"{redact(url)[:200]} is not an S3 address. {advice}")


def _is_distrust(error: Exception) -> bool:
    """Tell a bad certificate or CA bundle from a broken connection, which botocore does not."""
    cause = error.args[0] if error.args else None
    if isinstance(cause, ssl.SSLError) and getattr(cause, "library", "") in ("X509", "PEM"):
        return True
    unreadable = FileNotFoundError | PermissionError | NotADirectoryError
    return isinstance(cause, ssl.SSLCertVerificationError | CertificateError | unreadable)
