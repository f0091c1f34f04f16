"""The Lua scripts, with their includes filled in, and the types of their requests and replies."""

import hashlib
import re
import threading
from collections import Counter
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, Generic, TypeVar

import msgpack
from msgspec import Struct
from msgspec.structs import asdict

from pool_stream.store import messages

_LUA = files("pool_stream.store") / "lua"
_WORD = re.compile(r"\w+")
_FUNCTION = re.compile(r"^local function (\w+)\(.*?^end\n", re.MULTILINE | re.DOTALL)

Q = TypeVar("Q", bound=Struct)
R = TypeVar("R", bound=messages.Reply)


class _Packers(threading.local):
    def __init__(self) -> None:
        self.of_thread = msgpack.Packer(use_bin_type=False)


_packers = _Packers()


@dataclass(frozen=True, slots=True)
class Script(Generic[Q, R]):
    name: str
    source: str
    sha: str
    request_type: type[Q]
    reply_type: type[R]
    writes: bool

    def pack(self, request: Q) -> bytes:
        """Redis's MessagePack reader has no binary type; its strings hold any bytes."""
        packed: bytes = _packers.of_thread.pack(asdict(request))
        return packed

    def unpack(self, facts: bytes, blobs: bytes) -> R:
        """For the same reason a reply comes in two maps: one of text and numbers, and one of bytes."""
        fields = msgpack.unpackb(facts)
        for name, value in dict(msgpack.unpackb(blobs, raw=True)).items():
            fields[name.decode()] = value
        return self.reply_type(packed_blobs=blobs, **fields)


def _source(path: str) -> str:
    text = (_LUA / f"{path}.lua").read_text(encoding="utf-8")
    return re.sub(r"^-- @include (\w+)$", lambda line: _source(f"include/{line[1]}"), text, flags=re.MULTILINE)


def _without_unused(source: str) -> str:
    """Each call would make every function anew, which is a fifth of a short script's time."""
    functions = {found[1]: found[0] for found in _FUNCTION.finditer(source)}
    mentions = Counter(_WORD.findall(source))
    for name, function in reversed(functions.items()):  # one can only be used after its definition
        if mentions[name] == 1:
            source = source.replace(function, "")
            mentions.subtract(_WORD.findall(function))
    return source


def _script(name: str, request_type: type[Q], reply_type: type[R], *, allow_oom: bool = True) -> Script[Q, R]:
    source = _without_unused(_source(name))
    if not allow_oom:
        source = source.replace("#!lua flags=allow-oom", "#!lua", 1)
    sha = hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()
    return Script(name, source, sha, request_type, reply_type, writes="flags=no-writes" not in source)


READ = _script("read", messages.Read, messages.ReadReply)
WRITE = _script("write", messages.Write, messages.WriteReply)
# At `maxmemory` Redis refuses this one whole, so recalls wait while everything that drains a pool goes on.
WRITE_RECALLS = _script("write", messages.Write, messages.WriteReply, allow_oom=False)
PEEK = _script("peek", messages.Peek, messages.PeekReply)
DRAW = _script("draw", messages.Draw, messages.DrawReply)
RANK = _script("rank", messages.Rank, messages.RankReply)
SURVEY = _script("survey", messages.Survey, messages.SurveyReply)
SWEEP = _script("sweep", messages.Sweep, messages.SweepReply)
SCAN = _script("scan", messages.Scan, messages.ScanReply)
OUTBOX = _script("outbox", messages.ReadOutbox, messages.OutboxReply)
ACKNOWLEDGE = _script("acknowledge", messages.Acknowledge, messages.Reply)
POSITION = _script("position", messages.Position, messages.Reply)
CHECKPOINT = _script("checkpoint", messages.TakeCheckpoint, messages.StepReply)
LOAD = _script("load", messages.LoadCheckpoint, messages.StepReply)
LOAD_PAGE = _script("load", messages.LoadCheckpoint, messages.StepReply, allow_oom=False)
NOTE = _script("note", messages.Note, messages.NoteReply)
# It is run before MessagePack is known to work, and so takes no request and answers with a plain list.
TRIAL = _script("trial", Struct, messages.Reply)

ALL: tuple[Script[Any, Any], ...] = (
    *(READ, WRITE, WRITE_RECALLS, PEEK, DRAW, RANK, SURVEY, SWEEP, SCAN),
    *(OUTBOX, ACKNOWLEDGE, POSITION, CHECKPOINT, LOAD, LOAD_PAGE, NOTE, TRIAL),
)
