"""Runs LLVM: from a routine's text to an optimised module, assembly or an object file."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from cliffless.codegen.targets import Target

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
_this_thread = threading.local()


def target_machine(target: Target) -> Any:
    """Each thread has its own, since LLVM changes one while it emits code."""
    machines = vars(_this_thread)
    if (key := repr(target)) not in machines:
        reserved = ["reserve-x18"] if target.system == "macos" else []  # its kernel may clear x18 at any moment
        tuning = [] if target.is_arm else ["fast-dpwssd"]  # or LLVM splits vpdpwssd into a product and an addition
        features = ",".join(f"+{feature}" for feature in (*target.features, *reserved, *tuning))
        machines[key] = llvm.Target.from_triple(target.triple).create_target_machine(
            cpu=target.cpu, features=features, opt=2, reloc="pic", codemodel="small"
        )
    return machines[key]


def optimised_module(text: str, target: Target, context: Any = None) -> Any:
    """Kernels are written vectorised and unrolled, so a few clean-up passes do all that -O2 would."""
    machine = target_machine(target)
    module = llvm.parse_assembly(f'target triple = "{target.triple}"\n{text}', context)
    module.data_layout = str(machine.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1)))
    return module


@contextmanager
def code_generation(target: Target) -> Iterator[None]:
    """Sets LLVM's own switches, and resets them for any other user of llvmlite in this process."""
    llvm.set_option("cliffless", f"-enable-misched={int(target.reorders_instructions)}")
    # Strength reduction takes a quarter of LLVM's time, and x86 adds a scaled index to an address for nothing.
    llvm.set_option("cliffless", f"-disable-lsr={int(not target.is_arm)}")
    try:
        yield
    finally:
        llvm.set_option("cliffless", "-enable-misched=1")
        llvm.set_option("cliffless", "-disable-lsr=0")


def emit_module(module: Any, target: Target, *, as_text: bool = False) -> bytes:
    """An object file, or assembly."""
    machine = target_machine(target)
    with code_generation(target):
        return bytes(machine.emit_assembly(module).encode() if as_text else machine.emit_object(module))


def assembly(text: str, target: Target) -> str:
    return emit_module(optimised_module(text, target), target, as_text=True).decode()


@lru_cache(maxsize=1024)
def object_code(target: Target, text: str) -> bytes:
    """Any thread may call it, within `code_generation`."""
    # llvmlite takes one lock around every call. LLVM needs none for a context and a machine that one thread has
    # to itself, so the slowest call goes around it.
    emit = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn
    with (
        llvm.create_context() as context,
        optimised_module(text, target, context) as module,
        ffi.OutputString() as error,
    ):
        if not (buffer := emit(target_machine(target), module, 1, error)):
            raise RuntimeError(str(error))
    code = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return code
