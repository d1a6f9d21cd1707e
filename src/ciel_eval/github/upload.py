"""Uploads an artifact by the protocol of GitHub's own client, @actions/artifact."""

import base64
import io
import json
import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

from ciel_eval.files import MEGABYTE
from ciel_eval.github.api import GitHubError, said, triage
from ciel_eval.github.artifacts import sha256
from ciel_eval.http import Http, Response, Retry, Unreachable

_SERVICE = "/twirp/github.actions.results.api.v1.ArtifactService/"
_BLOCK_BYTES = 8 * MEGABYTE
_BLOB_VERSION = {"x-ms-version": "2026-04-06"}


class NameTaken(GitHubError):
    """Another step of this workflow run has uploaded an artifact of that name."""


class Uploader:
    """Uploads with the job's runtime token, which the workflow's `permissions` do not govern."""

    def __init__(self, http: Http, results_url: str, runtime_token: str) -> None:
        self._http = http
        self._service = urljoin(results_url, _SERVICE)
        self._token = runtime_token
        self._ids = _backend_ids(runtime_token)

    def upload(self, name: str, files: Iterable[Path], *, replace: bool) -> None:
        """Upload the files as one artifact. With `replace`, delete an earlier attempt's artifact of that name."""
        content = _zipped(files)
        try:
            created = self._create(name)
            if created.status == 409 and replace:
                self._delete(name)
                created = self._create(name)
            if created.status == 409:
                raise NameTaken(f"this workflow run already has an artifact named {name}")
            self._put(_field(_accepted(created), "signed_upload_url"), content)
            _accepted(self._call("FinalizeArtifact", name=name, size=str(len(content)), hash=sha256(content)))
        except Unreachable as error:
            raise GitHubError(str(error)) from None

    def _call(self, method: str, triage: Callable[[Response], Retry | None] = triage, /, **fields: object) -> Response:
        headers, content = {"Authorization": f"Bearer {self._token}"}, {**self._ids, **fields}
        return self._http.request("POST", self._service + method, headers=headers, json=content, triage=triage)

    def _create(self, name: str) -> Response:
        """Reserve the name, by version 7 of the protocol or else version 4, the only one that act's server knows."""

        def unless_refused(response: Response) -> Retry | None:
            return None if response.status == 500 else triage(response)

        response = self._call("CreateArtifact", unless_refused, name=name, version=7, mime_type="application/zip")
        return self._call("CreateArtifact", name=name, version=4) if response.status in (400, 500) else response

    def _delete(self, name: str) -> None:
        """Free the name, under the ids of the job that the listing says holds it, or else under our own."""
        listing = self._call("ListArtifacts", name_filter=name)
        holders = _accepted(listing).get("artifacts") if listing.status == 200 else None
        for listed in holders or [self._ids]:
            _accepted(self._call("DeleteArtifact", name=name, **{key: _field(listed, key) for key in self._ids}))

    def _put(self, url: str, content: bytes) -> None:
        blocks = []
        for start in range(0, len(content), _BLOCK_BYTES):
            block = base64.b64encode(f"{start:012}".encode()).decode()  # digits encode to nothing a URL must escape
            headers = {"Content-Type": "application/octet-stream"}
            self._put_blob(f"{url}&comp=block&blockid={block}", headers, content[start : start + _BLOCK_BYTES])
            blocks.append(f"<Latest>{block}</Latest>")
        listing = f'<?xml version="1.0" encoding="UTF-8"?><BlockList>{"".join(blocks)}</BlockList>'
        headers = {"Content-Type": "application/xml", "x-ms-blob-content-type": "application/zip"}
        self._put_blob(f"{url}&comp=blocklist", headers, listing.encode())

    def _put_blob(self, url: str, headers: Mapping[str, str], body: bytes) -> None:
        response = self._http.request("PUT", url, headers={**_BLOB_VERSION, **headers}, body=body)
        if response.status >= 300:
            raise GitHubError(f"GitHub's artifact storage answered HTTP {response.status}")


def _backend_ids(token: str) -> dict[str, str]:
    try:
        scopes = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["scp"].split()
        [(_, run, job)] = [scope.split(":") for scope in scopes if scope.startswith("Actions.Results:")]
    except (ValueError, LookupError, TypeError, AttributeError):
        raise GitHubError("ACTIONS_RUNTIME_TOKEN does not grant access to this run's artifacts") from None
    return {"workflow_run_backend_id": run, "workflow_job_run_backend_id": job}


def _zipped(files: Iterable[Path]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in files:
            archive.write(file, file.name)
    return buffer.getvalue()


def _accepted(response: Response) -> Mapping[str, Any]:
    if "insufficient usage" in response.text:
        raise GitHubError("the artifact storage quota is spent; delete old artifacts or shorten their retention")
    if response.status in (401, 403):
        raise GitHubError(
            f"GitHub refused ({said(response, 'msg')}): the job's ACTIONS_RUNTIME_TOKEN has no permission to write"
            " artifacts; upload the 'artifact-path' output with actions/upload-artifact"
        )
    try:
        reply = response.json()
    except ValueError:
        reply = None
    if response.status != 200 or not isinstance(reply, dict) or reply.get("ok") is False:
        raise GitHubError(f"GitHub's artifact service failed ({said(response, 'msg')})")
    return reply


def _field(reply: Mapping[str, Any], name: str) -> str:
    """Return a field in either of protobuf's spellings: GitHub sends `signed_upload_url` and act `signedUploadUrl`."""
    for key, value in reply.items():
        if key.replace("_", "").lower() == name.replace("_", ""):
            return str(value)
    raise GitHubError(f"GitHub's artifact service sent no {name}")
