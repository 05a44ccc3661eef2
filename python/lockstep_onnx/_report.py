"""A run's report."""

from __future__ import annotations

import html
import json
from typing import Any


class Fields(dict[str, Any]):
    """A JSON object whose members are attributes too."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class Culprit(Fields):
    message: str
    nature: str
    cause: str
    evidence: str
    fingerprint: str


class Report:
    """Every field of the JSON report is an attribute. `data` is that JSON, and `text` and `markdown` render it."""

    passed: bool
    summary: str
    verdict: str | None
    outputs: list[Fields]
    warnings: list[str]

    def __init__(self, document: bytes, text: str, markdown: str) -> None:
        self.data: Fields = json.loads(document, object_hook=Fields)
        self.text = text
        self.markdown = markdown
        self.diagnosis: str | None = self.data.get("diagnosis")
        self.culprits = [Culprit(culprit) for culprit in self.data.get("culprits", [])]
        self.model: bytes | None = None

    def __getattr__(self, name: str) -> Any:
        # Through __dict__, since unpickling asks for attributes before `data` is there.
        try:
            return self.__dict__["data"][name]
        except KeyError:
            raise AttributeError(name) from None

    @property
    def submodule(self) -> str | None:
        """In a check against a torch module, the name of the first submodule whose result the model lacks."""
        for bracket in self.data.get("brackets", []):
            key: str = bracket["first_disagreeing"]["ref_name"]
            return key.rsplit(":", 2)[0]
        return None

    def __bool__(self) -> bool:
        """So that `assert compare(...)` can fail."""
        return bool(self.data.get("passed"))

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return self.text.rstrip()

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(self.text)}</pre>'

    def _repr_markdown_(self) -> str:
        return self.markdown


class LockstepError(Exception):
    """A run could not be done. `report` has what it found until then, if it started."""

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report
