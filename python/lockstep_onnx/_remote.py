"""Runs on a Lockstep service."""

from __future__ import annotations

import contextlib
import hashlib
import http.client
import json
import os
import shutil
import tarfile
import urllib.error
import urllib.request
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from ._files import external_data
from ._form import MODEL_OPTIONS, Field
from ._report import LockstepError, Report

FORMATS = {
    ".txt": "text",
    ".rows": "rows",
    ".json": "json",
    ".md": "markdown",
    ".xml": "junit",
    ".csv": "csv",
    ".html": "html",
}
POLL_SECONDS, TIMEOUT_SECONDS = 10, 300


def multipart(fields: list[tuple[str, str]], boundary: str) -> bytes:
    parts = []
    for name, value in fields:
        quoted = name.replace('"', "%22").replace("\r", "%0D").replace("\n", "%0A")
        parts.append(f'--{boundary}\r\nContent-Disposition: form-data; name="{quoted}"\r\n\r\n{value}\r\n')
    return ("".join(parts) + f"--{boundary}--\r\n").encode(errors="replace")


class Service:
    def __init__(self, url: str, token: str | None) -> None:
        if not url.startswith(("http://", "https://")):
            raise LockstepError(f"'server' must start with http:// or https://, and is '{url}'")
        self.url = url.rstrip("/")
        self.token = token or os.environ.get("LOCKSTEP_TOKEN")

    def open(
        self, method: str, path: str, body: bytes | IO[bytes] | None = None, **headers: str
    ) -> http.client.HTTPResponse:
        __tracebackhide__ = True
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        request = urllib.request.Request(self.url + path, body, named, method=method)
        if self.token:
            request.add_unredirected_header("Authorization", f"Bearer {self.token}")
        try:
            response: http.client.HTTPResponse = urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS)
        except urllib.error.HTTPError as refusal:
            detail = f"{self.url} answered {refusal.code} {refusal.reason}"
            with refusal, contextlib.suppress(ValueError, KeyError, TypeError):
                detail = json.load(refusal)["detail"]
            raise LockstepError(detail) from None
        except (OSError, http.client.HTTPException) as failure:
            raise LockstepError(f"cannot reach {self.url}: {getattr(failure, 'reason', failure)}") from None
        return response

    def ask(self, method: str, path: str, body: bytes | IO[bytes] | None = None, **headers: str) -> bytes:
        with self.open(method, path, body, **headers) as response:
            return response.read()

    def download(self, path: str, target: Path) -> None:
        """No half of a file is left, if this is interrupted."""
        partial = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
        try:
            with self.open("GET", path) as response, partial.open("wb") as file:
                shutil.copyfileobj(response, file)
                if response.length:
                    raise LockstepError(f"the download of '{target.name}' was cut short")
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def store(self, path: Path, name: str) -> str:
        """Uploads a file unless the server has it, and gives the text that stands for it in a form."""
        digest = hashlib.sha256()
        with path.open("rb") as file:
            for block in iter(lambda: file.read(1 << 20), b""):
                digest.update(block)
            blob, size = f"/v1/blobs/{digest.hexdigest()}", file.tell()
            try:
                self.ask("HEAD", blob)
            except LockstepError:
                file.seek(0)
                self.ask("PUT", blob, file, Content_Length=str(size), Content_Type="application/octet-stream")
        return f"sha256:{digest.hexdigest()}/{name}"

    def fields_of(self, field: Field, folder: Path) -> Iterator[tuple[str, str]]:
        option, value, tensor = field
        if not isinstance(value, Path):
            yield option, value
            return
        if not value.exists():
            raise LockstepError(f"cannot open '{value}': No such file or directory")
        path = value
        if value.is_dir():
            path = folder / "folder.tar"
            with tarfile.open(path, "w", dereference=True) as archive:
                archive.add(value, ".")
        yield f"{option}.{tensor}" if tensor else option, self.store(path, value.name)
        if option in MODEL_OPTIONS:
            yield from ((f"{option}-data", self.store(data, name)) for name, data in external_data(path))

    def wait(self, fields: list[tuple[str, str]]) -> tuple[str, Any]:
        """Starts a run, and gives its path and its last state. Ctrl-C cancels it."""
        boundary = uuid.uuid4().hex
        kind = f"multipart/form-data; boundary={boundary}"
        run = json.loads(self.ask("POST", "/v1/runs", multipart(fields, boundary), Content_Type=kind))
        path = f"/v1/runs/{run['id']}"
        try:
            while run["state"] in ("queued", "running"):
                run = json.loads(self.ask("GET", f"{path}?wait={POLL_SECONDS}"))
        except KeyboardInterrupt:
            with contextlib.suppress(LockstepError):
                self.ask("POST", f"{path}/cancel", b"")
            raise
        return path, run["state"]

    def run(self, kind: str, form: list[Field], folder: Path, output: Path | None) -> Report:
        __tracebackhide__ = True
        copies = [Path(field.value) for field in form if field.option == "report"]
        for copy in copies:
            if copy.suffix.lower() not in FORMATS:
                raise LockstepError(f"the report '{copy}' must end in one of {' '.join(FORMATS)}")
        fields = [part for field in form if field.option != "report" for part in self.fields_of(field, folder)]
        path, state = self.wait([("kind", kind), *fields])
        for copy in copies:
            self.download(f"{path}?format={FORMATS[copy.suffix.lower()]}", copy)
        if output and state == "done":
            self.download(f"{path}/model", output)
        verbose = "&verbose=true" if ("verbose", "true") in fields else ""
        document, text, markdown = (
            self.ask("GET", f"{path}?format={name}{verbose}") for name in ("json", "text", "markdown")
        )
        return Report(document, text.decode(), markdown.decode())
