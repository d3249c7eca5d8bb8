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
from itertools import chain
from typing import IO, Any, TextIO

from fallow.formats.gzipped import GZIP_MARK, unpacked
from fallow.model.errors import InputError
from fallow.model.limits import MAX_LINE_CHARS, MAX_LINES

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
_OTHER_PACKERS = {b"BZh91AY&SY": "bzip2", b"\xfd7zXZ\0": "xz", b"\x28\xb5\x2f\xfd": "zstd"}
# Text that is not what its owner takes it for.
_DISGUISES = {
    rb"\{\\rtf1": ("this is rich text (RTF)", "save it as plain text"),
    rb"%PDF-\d": ("this is a PDF", "give plain text"),
    rb"version https://git-lfs\.": ("this is Git LFS's pointer to the file", "get the file with `git lfs pull`"),
    rb"(?s).{256}\0ustar": ("this is a tar archive", "unpack it, and give the file inside"),
}
_UNDECODED = re.compile("[\udc80-\udcff]")
_HEAD_BYTES, _CHUNK = 512, 1 << 16
_LINES_BEFORE_COUNTING, _MOST_SPOOLED_CHARS = 500_000, 2_000_000_000
# Old DOS programs end a file with Ctrl-Z.
_END_MARK = "\x1a"
_WRONG_FILE = "check that this is the right file"
_SAVE_AS_UTF8 = "save the file as UTF-8"

Source = str | os.PathLike[str]


def display_name(path: Source) -> str:
    return "standard input" if path == STANDARD_INPUT else os.fspath(path)


@contextmanager
def open_text(path: Source, encoding: str | None = None) -> Iterator[TextIO]:
    """Open a file or standard input. Line endings become `\\n`, and undecodable bytes lone surrogates."""
    name = display_name(path)
    try:
        with ExitStack() as stack:
            file = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(_open(path))
            head, binary = _look_ahead(iter(lambda: file.read(_CHUNK), b""))
            if head.startswith(GZIP_MARK):
                head, binary = _look_ahead(unpacked(binary, name))
            for packer in (packer for mark, packer in _OTHER_PACKERS.items() if head.startswith(mark)):
                raise InputError(f"this is packed with {packer}", "unpack it, or pack it with gzip", path=name)
            if head.startswith(_SPREADSHEET_MARKS):
                raise InputError("this is a spreadsheet or an archive, not text", "save it as CSV", path=name)
            for cause, remedy in (words for mark, words in _DISGUISES.items() if re.match(mark, head)):
                raise InputError(cause, remedy, path=name)
            yield io.TextIOWrapper(binary, encoding=_encoding(head, encoding), errors="surrogateescape")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"the compressed data is damaged ({error})", "get a whole copy", path=name) from None
    except UnicodeError as error:
        raise InputError(f"the text cannot be decoded ({error})", "save it as UTF-8", path=name) from None


def read_text(path: Source, most_bytes: int) -> str:
    """A whole file, which must be valid text."""
    with open_text(path) as stream:
        text = rest_as_text(stream, path, most_bytes)
    refuse_undecoded(text, display_name(path))
    return text


def rest_as_text(stream: TextIO, path: Source, most_bytes: int, head: str = "") -> str:
    """The whole of an open file, of which `head` has been read. Undecodable bytes are let through."""
    name, chunks, chars, lines = display_name(path), [], 0, 0
    is_too_large = _size_bytes(path) > most_bytes
    for chunk in chain([head], iter(lambda: stream.read(_CHUNK), "")):
        chars += len(chunk)
        if is_too_large or chars > most_bytes:
            raise InputError(f"the file is larger than {most_bytes:,} bytes", f"{_WRONG_FILE}, or split it", path=name)
        _refuse_nul(chunk, name, lines)
        lines += chunk.count("\n")
        chunks.append(chunk)
    return "".join(chunks).rstrip(_END_MARK)


def numbered_lines(
    path: Source,
    encoding: str | None = None,
    *,
    undecodable_remedy: str | None = _SAVE_AS_UTF8,
    most_lines: int = MAX_LINES,
    most_chars: int = MAX_LINE_CHARS,
) -> Iterator[tuple[int, str]]:
    """Each line's number, from 1, and its text without the line ending.

    Undecodable bytes are refused with `undecodable_remedy`, or let through if that is None.
    """
    is_strict = undecodable_remedy is not None and encoding != RAW_ENCODING
    with open_text(path, encoding) as stream:
        for number, line in rest_as_lines(stream, path, most_lines, most_chars=most_chars):
            if is_strict and not line.isascii() and _UNDECODED.search(line):
                cause = f"the line is not {encoding or 'UTF-8'} text"
                raise InputError(cause, undecodable_remedy or "", path=display_name(path), line=number)
            yield number, line


def rest_as_lines(
    stream: TextIO, path: Source, most_lines: int, head: str = "", most_chars: int = MAX_LINE_CHARS
) -> Iterator[tuple[int, str]]:
    """The numbered lines of an open file, of which `head` has been read. Undecodable bytes are let through."""
    name = display_name(path)
    too_many = InputError(f"the file has more than {most_lines:,} lines", f"{_WRONG_FILE}, or split it", path=name)

    def chunks() -> Iterator[list[str]]:
        """Lines are checked a chunk at a time, since a log has millions."""
        pending, count, source = "", 0, iter(lambda: stream.read(max(_CHUNK, len(pending))), "")
        chunk, is_counted = head or next(source, ""), _is_plain_file(path)
        while chunk:
            # Files joined with `cat` keep their marks in the middle.
            text = (pending + chunk).removeprefix("\ufeff").replace("\n\ufeff", "\n")
            _refuse_nul(text, name, count)
            lines = text.split("\n")
            if len(text) > most_chars:
                for number in (count + n for n, line in enumerate(lines, start=1) if len(line) > most_chars):
                    cause = f"the line is longer than {most_chars:,} characters"
                    raise InputError(cause, _WRONG_FILE, path=name, line=number)
            pending = lines.pop()
            count += len(lines)
            if count + bool(pending) > most_lines:
                raise too_many
            yield lines
            if count > _LINES_BEFORE_COUNTING and not is_counted:
                source, is_counted = _counted_ahead(source, most_lines - count, too_many), True
            chunk = next(source, "")
        if last := pending.rstrip(_END_MARK):
            yield [last]

    if _has_more_lines(path, most_lines):
        raise too_many
    return enumerate(chain.from_iterable(chunks()), start=1)


def refuse_undecoded(text: str, name: str) -> None:
    if not text.isascii() and (found := _UNDECODED.search(text)):
        line = text.count("\n", 0, found.start()) + 1
        raise InputError("the line is not UTF-8 text", _SAVE_AS_UTF8, path=name, line=line)


def _refuse_nul(text: str, name: str, lines_before: int) -> None:
    if "\0" in text:
        line = lines_before + text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            "the line holds a NUL byte", "give a text file, with an entry on each line", path=name, line=line
        )


def _open(path: Source) -> IO[bytes]:
    try:
        return open(path, "rb")
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror})", "check the path", path=path) from None
    except ValueError:
        raise InputError(f"{os.fspath(path)!r} cannot name a file", "check the path") from None


def _size_bytes(path: Source) -> int:
    """Zero for a pipe, whose size shows only as it is read."""
    return os.path.getsize(path) if path != STANDARD_INPUT and os.path.isfile(path) else 0


def _is_plain_file(path: Source) -> bool:
    if not _size_bytes(path):
        return False
    with _open(path) as file:
        return file.read(len(GZIP_MARK)) != GZIP_MARK


def _counted_ahead(chunks: Iterator[str], most_lines: int, too_many: InputError) -> Iterator[str]:
    """The same text. A pipe or gzip is counted on its way into a temporary file, as far as there is room to spare."""
    import shutil
    import tempfile

    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="surrogatepass", newline="\n") as spool:
        room, count = min(_MOST_SPOOLED_CHARS, shutil.disk_usage(tempfile.gettempdir()).free // 8), 0
        for chunk in chunks:
            room -= spool.write(chunk)
            if (count := count + chunk.count("\n")) > most_lines:
                raise too_many
            if room <= 0:
                break
        spool.seek(0)
        yield from iter(lambda: spool.read(_CHUNK), "")
    yield from chunks


def _has_more_lines(path: Source, most_lines: int) -> bool:
    """Counting first takes a moment, where reading up to the limit would take minutes."""
    if _size_bytes(path) <= most_lines:
        return False
    count = 0
    with _open(path) as file:
        # A block without a line's end is for the limit on a line's length to refuse.
        while count <= most_lines and (found := file.read(1 << 23).count(b"\n")):
            count += found
    return count > most_lines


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


def _look_ahead(blocks: Iterator[bytes]) -> tuple[bytes, IO[bytes]]:
    """The first bytes, and a stream that still starts with them: a pipe cannot be rewound."""
    first = next(blocks, b"")
    return first[:_HEAD_BYTES], io.BufferedReader(_Joined(chain([first], blocks)), buffer_size=_CHUNK)


class _Joined(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self._rest or memoryview(next(self._blocks, b""))
        data, self._rest = block[: len(buffer)], block[len(buffer) :]
        buffer[: len(data)] = data
        return len(data)
