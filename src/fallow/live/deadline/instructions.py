"""Count the instructions that the program's processes retire, through perf_event_open(2)."""

import ctypes
import errno
import os
import struct

from fallow.live.deadline.sensors import Sensor

# It has no wrapper in the C library.
_PERF_EVENT_OPEN_BY_ARCHITECTURE = {"x86_64": 298, "aarch64": 241, "riscv64": 241, "ppc64le": 319, "s390x": 331}
# As (type, config).
INSTRUCTIONS = (0, 1)
_FIRST_ATTRIBUTES_BYTES = 64
_DISABLED, _INHERIT, _EXCLUDE_KERNEL, _EXCLUDE_HYPERVISOR, _ENABLE_ON_EXEC = (1 << bit for bit in (0, 1, 5, 6, 12))
_CLOSE_ON_EXEC = 8


class EventCount(Sensor):
    """Of the programs that this process starts from now on, and theirs. Raises OSError where it cannot be had.

    The counter is off here, and each child's copy comes on when it starts a program.
    """

    def __init__(self, event: tuple[int, int] = INSTRUCTIONS) -> None:
        number = _PERF_EVENT_OPEN_BY_ARCHITECTURE.get(os.uname().machine)
        if number is None:
            raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
        # Leaving out the kernel is what lets an ordinary user count.
        flags = _DISABLED | _INHERIT | _EXCLUDE_KERNEL | _EXCLUDE_HYPERVISOR | _ENABLE_ON_EXEC
        fields = (event[0], _FIRST_ATTRIBUTES_BYTES, event[1], 0, 0, 0, flags)
        attributes = ctypes.create_string_buffer(struct.pack("IIQQQQQ", *fields), _FIRST_ATTRIBUTES_BYTES)
        this_process, any_cpu, no_group = map(ctypes.c_long, (0, -1, -1))
        self._descriptor: int = ctypes.CDLL(None, use_errno=True).syscall(
            ctypes.c_long(number), attributes, this_process, any_cpu, no_group, ctypes.c_ulong(_CLOSE_ON_EXEC)
        )
        if self._descriptor < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def read(self) -> float:
        return float(struct.unpack("Q", os.read(self._descriptor, 8))[0])

    def close(self) -> None:
        os.close(self._descriptor)


def can_count_instructions() -> bool:
    try:
        EventCount().close()
    except OSError:
        return False
    return True
