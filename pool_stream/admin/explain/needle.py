"""Tells from a record's bytes whether it may name an id. Decoding every record would take several times as long."""

import re
from collections.abc import Callable

_SHORT_ESCAPES = {'"': '"', "\\": "\\", "/": "/", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}


def needle(item_id: str) -> Callable[[bytes], bool]:
    """True for every JSON spelling of the id: as it is, with any of its characters escaped, or as an integer."""
    raw = item_id.encode()
    quoted = b'"' + raw + b'"'
    escaped = re.compile(b'"' + b"".join(map(_spellings, item_id)) + b'"').search
    # With the digits in front, the search skips ahead as fast as for plain text.
    integer = re.compile(rb"%b(?![\w.\"])(?<![\w.\"]%b)" % (raw, raw)) if re.fullmatch(rb"-?\d+", raw) else None

    def may_name(value: bytes) -> bool:
        return bool(quoted in value or (integer and integer.search(value)) or (b"\\" in value and escaped(value)))

    return may_name


def _spellings(char: str) -> bytes:
    units = char.encode("utf-16-be").hex()
    forms = [re.escape(char), "".join(rf"\\u(?i:{units[at : at + 4]})" for at in range(0, len(units), 4))]
    if char in _SHORT_ESCAPES:
        forms.append(re.escape("\\" + _SHORT_ESCAPES[char]))
    return f"(?:{'|'.join(forms)})".encode()
