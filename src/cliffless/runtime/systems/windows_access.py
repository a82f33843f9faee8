"""Who may write to a file on Windows, by its owner and its access control list."""

from __future__ import annotations

import ctypes
import msvcrt
import struct
from collections.abc import Iterator
from ctypes import byref, c_void_p
from ctypes.wintypes import DWORD, LPWSTR
from functools import cache

from cliffless.runtime.systems.win32 import THIS_PROCESS_TOKEN, checked, kernel, security

_FILE_OBJECT = 1
_OWNER_AND_LIST = 0x1 | 0x4
_TOKEN_USER = 1
_ENTRY_COUNT = struct.Struct("<4xH")  # the start of a list
_ENTRY = struct.Struct("<BB2xI")  # its kind, flags and rights, after which comes whom it is for
_ALLOWS = (0x0, 0x9)  # always, or on a condition
_ONLY_FOR_CHILDREN = 0x8
# Writing, appending, deleting a child, deleting, changing the list or the owner, and the two generic rights.
_WRITING = 0x2 | 0x4 | 0x40 | 0x10000 | 0x40000 | 0x80000 | 0x10000000 | 0x40000000
# The system and the administrators, who can take any file anyway, and a name for whoever owns this one.
_TRUSTED = ("S-1-5-18", "S-1-5-32-544", "S-1-3-4")
_SANDBOXES = "S-1-15-"  # their entries count only for a user who has the same rights
_EVERYONE = "S-1-1-0"


def is_private(file: str | int) -> bool:
    """Whether this user alone can write to a path or an open file."""
    return all(writer in (_this_user(), *_TRUSTED) or writer.startswith(_SANDBOXES) for writer in _writers(file))


def _writers(file: str | int) -> list[str]:
    owner, entries, description = c_void_p(), c_void_p(), c_void_p()
    request = _FILE_OBJECT, _OWNER_AND_LIST, byref(owner), None, byref(entries), None, byref(description)
    if isinstance(file, str):
        error = security.GetNamedSecurityInfoW(file, *request)
    else:
        error = security.GetSecurityInfo(msvcrt.get_osfhandle(file), *request)
    if error:
        raise ctypes.WinError(error)
    try:
        if not owner.value or not entries.value:  # as on FAT
            return [_EVERYONE]
        return [_identifier(owner.value), *_allowed_to_write(entries.value)]
    finally:
        kernel.LocalFree(description)


def _allowed_to_write(entries: int) -> Iterator[str]:
    (count,) = _ENTRY_COUNT.unpack(ctypes.string_at(entries, _ENTRY_COUNT.size))
    for index in range(count):
        entry = ctypes.c_size_t()
        checked(security.GetAce(entries, index, byref(entry)))
        kind, flags, rights = _ENTRY.unpack(ctypes.string_at(entry.value, _ENTRY.size))
        if kind in _ALLOWS and rights & _WRITING and not flags & _ONLY_FOR_CHILDREN:
            yield _identifier(entry.value + _ENTRY.size)


def _identifier(address: int) -> str:
    """A user's or a group's SID, as text."""
    text = LPWSTR()
    checked(security.ConvertSidToStringSidW(address, byref(text)))
    try:
        return str(text.value)
    finally:
        kernel.LocalFree(text)


@cache
def _this_user() -> str:
    user = (ctypes.c_size_t * 16)()  # it starts with the address of its SID
    checked(security.GetTokenInformation(THIS_PROCESS_TOKEN, _TOKEN_USER, user, ctypes.sizeof(user), byref(DWORD())))
    return _identifier(user[0])
