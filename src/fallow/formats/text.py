"""Text files as people save them: gzipped or not, UTF-8, UTF-16 or UTF-32, with any line ending."""

import codecs
import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any, TextIO

from fallow.model.errors import InputError
from fallow.model.limits import MAX_LINE_CHARS

STANDARD_INPUT = "-"
# Bytes pass through undecoded; for lists of file names that are in no one encoding.
RAW_ENCODING = "bytes"

# UTF-32 comes first, since its little-endian mark starts with UTF-16's.
_ENCODING_BY_MARK = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_SPREADSHEET_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_UNDECODED = re.compile("[\udc80-\udcff]")

Source = str | os.PathLike[str]


def display_name(path: Source) -> str:
    return "standard input" if path == STANDARD_INPUT else os.fspath(path)


@contextmanager
def open_text(path: Source, encoding: str | None = None) -> Iterator[TextIO]:
    """Open a file or standard input. Line endings become `\\n`, and undecodable bytes lone surrogates."""
    name = display_name(path)
    try:
        with ExitStack() as stack:
            binary: IO[bytes] = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(open(path, "rb"))
            head, binary = _look_ahead(binary)
            if head.startswith(b"\x1f\x8b"):
                head, binary = _look_ahead(stack.enter_context(gzip.open(binary)))
            if head.startswith(_SPREADSHEET_MARKS):
                raise InputError("this is a spreadsheet or an archive, not text", "save it as CSV", path=name)
            yield io.TextIOWrapper(binary, encoding=_encoding(head, encoding), errors="surrogateescape")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"the compressed data is damaged ({error})", "get a whole copy", path=name) from None
    except UnicodeError as error:
        raise InputError(f"the text cannot be decoded ({error})", "save it as UTF-8", path=name) from None
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        if error.filename != os.fspath(path):
            raise
        raise InputError(f"cannot be read ({error.strerror})", "check the path", path=name) from None


def numbered_lines(
    path: Source, encoding: str | None = None, *, undecodable_remedy: str | None = "save the file as UTF-8"
) -> Iterator[tuple[int, str]]:
    """Each line's number, from 1, and its text without the line ending.

    Undecodable bytes are refused with `undecodable_remedy`, or let through if that is None.
    """
    name = display_name(path)
    is_strict = undecodable_remedy is not None and encoding != RAW_ENCODING
    with open_text(path, encoding) as text:
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARS + 2), ""), start=1):
            line = line.removesuffix("\n")
            if len(line) > MAX_LINE_CHARS:
                cause = f"the line is longer than {MAX_LINE_CHARS:,} characters"
                raise InputError(cause, "check that this is the right file", path=name, line=number)
            if "\0" in line:
                raise InputError("the line holds a NUL byte", "give a text file", path=name, line=number)
            if not line.isascii():
                # Files joined with `cat` keep their marks in the middle.
                line = line.removeprefix("\ufeff")
                if is_strict and _UNDECODED.search(line):
                    cause = f"the line is not {encoding or 'UTF-8'} text"
                    raise InputError(cause, undecodable_remedy or "", path=name, line=number)
            yield number, line


def _encoding(head: bytes, asked: str | None) -> str:
    if asked == RAW_ENCODING:
        return "utf-8"
    for mark, encoding in _ENCODING_BY_MARK:
        if head.startswith(mark):
            return encoding
    if asked:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding=asked)
        except LookupError:
            raise InputError(f"unknown encoding {asked!r}", "try cp1252, latin-1 or shift_jis") from None
        return asked
    # UTF-16 without a mark: the zero bytes of its ASCII characters fall on one side.
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(len(head) // 6, 8 * min(even, odd)):
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


def _look_ahead(stream: IO[bytes] | gzip.GzipFile) -> tuple[bytes, IO[bytes]]:
    """The first bytes, and a stream that still starts with them: a pipe cannot be rewound."""
    head = stream.read(512)
    return head, io.BufferedReader(_Rejoined(head, stream), buffer_size=1 << 16)


class _Rejoined(io.RawIOBase):
    def __init__(self, head: bytes, rest: IO[bytes] | gzip.GzipFile) -> None:
        self._head = head
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head[: len(buffer)] or self._rest.read(len(buffer))
        self._head = self._head[len(data) :]
        buffer[: len(data)] = data
        return len(data)
