"""Plays recorded requests and commands, and holds their answers against what was promised."""

from contextlib import suppress
from json import JSONDecodeError, loads

from service import parts
from support import ROOT, lockstep

FOLDER = ROOT / "tests" / "data" / "promises"
TYPES = {"<text>": str, "<number>": (int, float)}


class Stage:
    def __init__(self, server, folder, tokens):
        self.server, self.files, self.tokens, self.location = server, folder / "files", tokens, None

    def play(self, step):
        """A step has a "command", or a "request" in which {run} stands for the latest run's path."""
        if "command" in step:
            done = lockstep(*step["command"].format(data=self.server.data).split(), cwd=self.files)
            answer = {"status": done.returncode}
            with suppress(JSONDecodeError):
                answer["json"] = loads(done.stdout)
            return answer
        method, path = step["request"].format(run=self.location).split()
        form = {name: self.files / text[1:] if text[0] == "@" else text for name, text in step.get("form", {}).items()}
        body = {"data": (self.files / step["body"]).read_bytes()} if "body" in step else {"files": parts(**form)}
        token = self.tokens.get(step.get("token", "admin"))
        response = self.server.request(method, path, token, step.get("headers"), **body)
        self.location = response.headers.get("Location", self.location)
        answer = {"status": response.status_code, "type": response.headers.get("Content-Type", "").split(";")[0]}
        if answer["type"].endswith("json") and response.content:
            answer["json"] = response.json()
        return answer


def assert_kept(promised, found, where):
    """Objects may gain members and lists items. "<text>" and "<number>" promise only a type."""
    if isinstance(promised, dict):
        assert isinstance(found, dict) and promised.keys() <= found.keys(), where
        for name, value in promised.items():
            assert_kept(value, found[name], f"{where} .{name}")
    elif isinstance(promised, list):
        assert isinstance(found, list) and len(found) >= len(promised), where
        for index, value in enumerate(promised):
            assert_kept(value, found[index], f"{where} [{index}]")
    elif promised in TYPES:
        assert isinstance(found, TYPES[promised]), where
    else:
        assert found == promised, where
