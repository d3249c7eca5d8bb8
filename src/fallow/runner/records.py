"""The record format of every append-only file: one line of `crc32 json` a record, and one writer a file."""

import json
import os
import zlib
from typing import Any, Callable, Dict, Iterator, List, Optional, Tuple

FORMAT_VERSION = 1
Record = Dict[str, Any]

# ASCII only: lone surrogates, which stand for bytes that are not UTF-8, survive as escapes.
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_from_json = json.JSONDecoder().raw_decode


def frame(body: bytes) -> bytes:
    return b"%08x %s\n" % (zlib.crc32(body), body)


def unframe(line: bytes) -> Optional[bytes]:
    """The JSON on a line without its newline, or None if the line is damaged."""
    body = line[9:]
    return body if body and line[:9] == b"%08x " % zlib.crc32(body) else None


def encode(record: Record) -> bytes:
    return frame(_to_json(record).encode("ascii"))


def header(kind: str, **fields: Any) -> Record:
    """The first record of a file. The format leads, so that it is found without reading a long record."""
    return {"format": FORMAT_VERSION, "k": kind, **fields}


def decode(line: bytes) -> Optional[Record]:
    body = unframe(line)
    if body is None:
        return None
    record: Record = _from_json(body.decode("utf-8"))[0]
    return record


def decode_all(
    data: bytes, skip_damage: bool = False, decode: Callable[[bytes], Optional[Record]] = decode
) -> Tuple[List[Record], int, int]:
    """The records at the start of `data`, the bytes that were used, and how many of those were damaged.

    A bad line ends the reading, since a network file system may yet fill it in. Only when the writer is gone
    should it be skipped.
    """
    records = []
    used = damaged = 0
    for line in data.split(b"\n")[:-1]:
        record = decode(line)
        if record is None:
            if not skip_damage:
                break
            # A run of zeros may have swallowed the newline in front of a whole record.
            rest = line.rpartition(b"\0")[2]
            record = decode(rest)
            damaged += len(line) - len(rest) if record else len(line) + 1
        if record is not None:
            records.append(record)
        used += len(line) + 1
    return records, used, damaged


def write_at(descriptor: int, data: bytes, offset: int) -> None:
    """Write all of `data`. After a failure the same call can be repeated, so a full disk tears nothing."""
    written = os.pwrite(descriptor, data, offset)
    while written < len(data):
        written += os.pwrite(descriptor, data[written:], offset + written)


def sync(descriptor: int) -> None:
    getattr(os, "fdatasync", os.fsync)(descriptor)


def numbered(names: List[str], prefix: str) -> Iterator[int]:
    """The numbers of the names that are `prefix` and a number, such as `orders.3`."""
    for name in names:
        if name.startswith(prefix) and name[len(prefix) :].isdigit():
            yield int(name[len(prefix) :])
