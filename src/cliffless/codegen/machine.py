"""Runs LLVM: from a routine's text to an optimised module, assembly or an object file."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import Any

import llvmlite.binding as llvm

from cliffless.codegen.targets import Target


@cache
def target_machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = ",".join(f"+{feature}" for feature in target.features)
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=features, opt=2, reloc="pic", codemodel="small"
    )


def optimised_module(text: str, target: Target) -> Any:
    """Kernels are written vectorised and unrolled, so a few clean-up passes do all that -O2 would."""
    machine = target_machine(target)
    module = llvm.parse_assembly(f'target triple = "{target.triple}"\n{text}')
    module.data_layout = str(machine.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1)))
    return module


def emit_module(module: Any, target: Target, *, as_text: bool = False) -> bytes:
    """An object file, or assembly."""
    machine = target_machine(target)
    # The switch is LLVM's own, and so is shared with any other user of llvmlite in this process.
    llvm.set_option("cliffless", f"-enable-misched={int(target.reorders_instructions)}")
    try:
        return bytes(machine.emit_assembly(module).encode() if as_text else machine.emit_object(module))
    finally:
        llvm.set_option("cliffless", "-enable-misched=1")


@lru_cache(maxsize=1024)
def object_code(text: str, target: Target) -> bytes:
    return emit_module(optimised_module(text, target), target)


def assembly(text: str, target: Target) -> str:
    return emit_module(optimised_module(text, target), target, as_text=True).decode()
