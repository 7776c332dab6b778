"""Two things that PyTorch lets an outside device do only in C++, done through `ctypes`."""

import ctypes
import re
import sys
from collections.abc import Callable
from pathlib import Path

_WORD = ctypes.sizeof(ctypes.c_void_p)
# A storage's address and size are among the first fields of `c10::StorageImpl`.
_STORAGE_WORDS = 8
# More than the table of `at::PrivateUse1HooksInterface` has, which is about 20.
_TABLE_WORDS = 32
# In the Itanium ABI two words come before a table's methods, and a destructor takes two of its slots.
_TABLE_HEAD = 2


def storage_writer(example: int, address: int, nbytes: int) -> Callable[[int, int, int], None]:
    """A function that sets the address and size of a `StorageImpl` which owns no memory.

    It learns where the two fields lie from `example`, one that has this address and size.
    """
    fields = ctypes.c_uint64 * _STORAGE_WORDS
    address_field, size_field = map(list(fields.from_address(example)).index, (address, nbytes))

    def write(storage: int, address: int, nbytes: int) -> None:
        words = fields.from_address(storage)
        words[address_field], words[size_field] = address, nbytes

    return write


def pin_in_ordinary_memory(extension: Path) -> None:
    """Have the device's hooks give CPU's allocator when `torch.empty(pin_memory=True)` asks for one.

    Hooks written in Python cannot override that method, so they get a copy of their table of virtual methods in which
    it is `c10::GetCPUAllocator`. The header beside PyTorch's `extension` module tells its slot.
    """
    # Conda keeps it in the environment's own folder.
    places = (
        Path(folder, "include/ATen/detail/AcceleratorHooksInterface.h") for folder in (extension.parent, sys.prefix)
    )
    header = next(filter(Path.exists, places), None)
    if extension.suffix != ".so" or header is None:
        return
    slot = re.findall(r"(?m)^\s*virtual [^(]*?(\w+)\(", header.read_text("utf-8")).index("getPinnedMemoryAllocator") + 1
    library = ctypes.CDLL(str(extension))
    hooks = ctypes.CFUNCTYPE(ctypes.c_void_p)(("_ZN2at6detail19getPrivateUse1HooksEv", library))()
    pointer = ctypes.c_size_t.from_address(hooks)
    table = (ctypes.c_void_p * _TABLE_WORDS)()
    ctypes.memmove(table, pointer.value - _TABLE_HEAD * _WORD, ctypes.sizeof(table))
    table[_TABLE_HEAD + slot] = ctypes.cast(library["_ZN3c1015GetCPUAllocatorEv"], ctypes.c_void_p)
    # Never freed: the hooks outlive this module.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(table))
    pointer.value = ctypes.addressof(table) + _TABLE_HEAD * _WORD
