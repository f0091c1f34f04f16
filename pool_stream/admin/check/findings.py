"""What a check reports."""

from dataclasses import dataclass
from typing import Literal

Level = Literal["ok", "warning", "error"]


@dataclass(frozen=True, slots=True)
class Finding:
    """An error breaks a promise or stops a worker. A warning may, or limits what the commands can see."""

    level: Level
    subject: str
    message: str
