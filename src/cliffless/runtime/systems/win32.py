"""The functions of Windows that the runtime calls, with their types."""

from __future__ import annotations

import ctypes
from ctypes import c_size_t, c_void_p
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPWSTR
from typing import Any

INVALID_HANDLE = c_void_p(-1).value
THIS_PROCESS = HANDLE(-1)
THIS_PROCESS_TOKEN = HANDLE(-4)

# Instances of our own, since other packages set types on those of `ctypes.windll`.
kernel = ctypes.WinDLL("kernel32", use_last_error=True)
security = ctypes.WinDLL("advapi32", use_last_error=True)


def _declare(function: Any, result: Any, *arguments: Any) -> None:
    function.restype = result
    function.argtypes = arguments


_declare(kernel.CloseHandle, BOOL, HANDLE)
_declare(kernel.CreateFileMappingW, HANDLE, HANDLE, c_void_p, DWORD, DWORD, DWORD, LPCWSTR)
_declare(kernel.CreateFileW, HANDLE, LPCWSTR, DWORD, DWORD, c_void_p, DWORD, DWORD, HANDLE)
_declare(kernel.CreateThread, HANDLE, c_void_p, c_size_t, c_void_p, c_void_p, DWORD, c_void_p)
_declare(kernel.FlushInstructionCache, BOOL, HANDLE, c_void_p, c_size_t)
_declare(kernel.GetFileInformationByHandleEx, BOOL, HANDLE, DWORD, c_void_p, DWORD)
_declare(kernel.GetLogicalProcessorInformationEx, BOOL, DWORD, c_void_p, c_void_p)
_declare(kernel.GetProcessAffinityMask, BOOL, HANDLE, c_void_p, c_void_p)
_declare(kernel.GlobalMemoryStatusEx, BOOL, c_void_p)
_declare(kernel.LocalFree, c_void_p, c_void_p)
_declare(kernel.MapViewOfFile, c_void_p, HANDLE, DWORD, DWORD, DWORD, c_size_t)
_declare(kernel.QueryInformationJobObject, BOOL, HANDLE, DWORD, c_void_p, DWORD, c_void_p)
_declare(kernel.ReOpenFile, HANDLE, HANDLE, DWORD, DWORD, DWORD)
_declare(kernel.SetFileTime, BOOL, HANDLE, c_void_p, c_void_p, c_void_p)
_declare(kernel.UnmapViewOfFile, BOOL, c_void_p)
_declare(kernel.VirtualAlloc, c_void_p, c_void_p, c_size_t, DWORD, DWORD)
_declare(kernel.VirtualFree, BOOL, c_void_p, c_size_t, DWORD)
_declare(kernel.VirtualProtect, BOOL, c_void_p, c_size_t, DWORD, c_void_p)
_declare(security.ConvertSidToStringSidW, BOOL, c_void_p, ctypes.POINTER(LPWSTR))
_declare(security.GetAce, BOOL, c_void_p, DWORD, c_void_p)
_declare(security.GetNamedSecurityInfoW, DWORD, LPCWSTR, DWORD, DWORD, *[c_void_p] * 5)
_declare(security.GetSecurityInfo, DWORD, HANDLE, DWORD, DWORD, *[c_void_p] * 5)
_declare(security.GetTokenInformation, BOOL, HANDLE, DWORD, c_void_p, DWORD, c_void_p)


def checked(result: int | None) -> int:
    """Raises `OSError` for a result that means failure."""
    if not result or result == INVALID_HANDLE:
        raise ctypes.WinError(ctypes.get_last_error())
    return result
