"""A file's bytes as pieces of text, whatever its compression, encoding and line ends."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from pool_stream.domain.limits import MAX_LINE_CHARS
from pool_stream.files.rows import Unreadable

_CHUNK_BYTES = 64 * 1024
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_NOT_TEXT = {
    b"PK\x03\x04": "a spreadsheet or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"PAR1": "Parquet",
    b"Obj\x01": "Avro",
    b"%PDF": "a PDF",
    b"\x28\xb5\x2f\xfd": "compressed by zstd",
    b"\xfd7zX": "compressed by xz",
    b"BZh9": "compressed by bzip2",
}
_UNDECODED = re.compile("[\udc80-\udcff]")
_BEYOND_ASCII = re.compile("[^\x00-\x7f\udc80-\udcff]")


def read_text(file: io.BufferedReader, encoding: str | None, note: Callable[[str], None]) -> Iterator[str]:
    """Bytes that the encoding lacks become lone surrogates, so that only their own row is refused."""
    chunks = _chunks(file)
    head = b""
    while len(head) < 4 and (chunk := next(chunks, b"")):
        head += chunk
    encoding = _marked_encoding(head) or encoding
    if encoding is None:
        _refuse_binary(head)
    chunks = chain([head], chunks)
    try:
        yield from _decoded(chunks, encoding) if encoding else _guessed(chunks, note)
    except UnicodeError:
        raise Unreadable(
            f"it is not valid {encoding}; save it as UTF-8, or name its encoding with --encoding"
        ) from None


def _chunks(file: io.BufferedReader) -> Iterator[bytes]:
    try:
        stream = gzip.GzipFile(fileobj=file) if file.peek(1).startswith(b"\x1f") else file
        while chunk := stream.read1(_CHUNK_BYTES):  # whatever has arrived, so that a pipe's lines are not held back
            yield chunk
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise Unreadable("its gzip data is damaged or cut short; fetch or compress it again") from None
    except OSError as error:
        raise Unreadable(f"reading failed: {error.strerror}") from None


def _marked_encoding(head: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    if re.match(rb"([^\0]\0){2}", head):
        return "utf-16-le"
    return "utf-16-be" if re.match(rb"(\0[^\0]){2}", head) else None


def _refuse_binary(head: bytes) -> None:
    looks = next((name for start, name in _NOT_TEXT.items() if head.startswith(start)), None)
    if looks or b"\0" in head[:16]:
        raise Unreadable(f"it is {looks or 'not text'}; save it as CSV or JSON Lines, plain or gzipped")


def _decoded(chunks: Iterable[bytes], encoding: str) -> Iterator[str]:
    return codecs.iterdecode(chunks, encoding, "surrogateescape")


def _guessed(chunks: Iterator[bytes], note: Callable[[str], None]) -> Iterator[str]:
    """The first bytes beyond ASCII decide between UTF-8 and the usual Windows code page."""
    probe = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    for chunk in chunks:
        unfinished = probe.getstate()[0]
        if (sample := probe.decode(chunk)).isascii():
            yield sample
            continue
        is_utf8 = len(_BEYOND_ASCII.findall(sample)) >= len(_UNDECODED.findall(sample))
        if not is_utf8:
            note("it is not UTF-8, so it is read as Windows-1252; for another code page pass --encoding")
        yield from _decoded(chain([unfinished + chunk], chunks), "utf-8" if is_utf8 else "cp1252")
        return
    yield probe.decode(b"", final=True)


def split_lines(pieces: Iterable[str]) -> Iterator[str]:
    """Lines with their ends. Of a line past MAX_LINE_CHARS only the start is given, which is past the limit too."""
    rest, skipping = "", False
    for piece in pieces:
        lines = io.StringIO(rest + piece, newline="").readlines()
        rest = lines.pop() if lines and not lines[-1].endswith("\n") else ""  # a CR may yet get its LF
        if skipping and lines:
            skipping = False
            del lines[0]
        yield from lines
        if skipping or len(rest) > MAX_LINE_CHARS:
            if not skipping:
                yield rest
            rest, skipping = rest[-1:], True
    if rest and not skipping:
        yield rest
