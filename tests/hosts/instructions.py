"""Rewrites a routine's LLVM text so that a CPU with only AVX2 can run it.

LLVM itself splits wide vectors. What it cannot split is an intrinsic that names one instruction, so each of those
becomes a call of a function that computes the same.
"""

import re

# These work on each 16-byte block alone, so two AVX2 instructions do what one of AVX-512 does.
_AVX2_HALVES = {
    "avx512.pmaddw.d.512": "pmadd.wd",
    "avx512.pmaddubs.w.512": "pmadd.ub.sw",
    "avx512.packssdw.512": "packssdw",
    "avx512.packsswb.512": "packsswb",
    "avx512.packuswb.512": "packuswb",
}
_DECLARATION = re.compile(r"^declare (<.*?>) @llvm\.x86\.(avx512[\w.]+)\((.*)\)$", re.MULTILINE)
# It emits nothing, but asks for one register as wide as its operand.
_EMPTY_ASSEMBLY = re.compile(r'call (<.*?>) asm "", "=v,0"\((.*?)\).*')


def for_avx2(text):
    for declaration in _DECLARATION.finditer(text):
        result, name, parameters = declaration.groups()
        text = text.replace(declaration[0], _definition(name, result, parameters.split(", ")))
    text = text.replace("@llvm.x86.avx512", "@emulated.avx512")
    return _EMPTY_ASSEMBLY.sub(r"freeze \2", text)


def _definition(name, result, parameters):
    if name in _AVX2_HALVES:
        declarations, body = _in_halves(f"@llvm.x86.avx2.{_AVX2_HALVES[name]}", result, parameters[0])
    elif name.startswith("avx512.vpdpbusd."):
        declarations, body = [], _dot_products(result, parameters[1], 8, "lshr")
    elif name.startswith("avx512.vpdpwssd."):
        declarations, body = [], _dot_products(result, parameters[1], 16, "ashr")
    else:
        raise NotImplementedError(f"add an emulation of llvm.x86.{name} to {__file__}")
    operands = ", ".join(f"{kind} %operand{index}" for index, kind in enumerate(parameters))
    return "\n".join([*declarations, f"define private {result} @emulated.{name}({operands}) nounwind {{", *body, "}"])


def _lanes(vector_type):
    return int(vector_type[1:].split()[0])


def _half(vector_type):
    return vector_type.replace(str(_lanes(vector_type)), str(_lanes(vector_type) // 2), 1)


def _mask(indices):
    return f"<{len(indices)} x i32> <{', '.join(f'i32 {index}' for index in indices)}>"


def _in_halves(intrinsic, result, operand):
    half_result, half_operand = _half(result), _half(operand)
    lanes, body = range(_lanes(operand)), []
    for side, indices in ("low", lanes[: len(lanes) // 2]), ("high", lanes[len(lanes) // 2 :]):
        body += [
            f"%{side}0 = shufflevector {operand} %operand0, {operand} poison, {_mask(indices)}",
            f"%{side}1 = shufflevector {operand} %operand1, {operand} poison, {_mask(indices)}",
            f"%{side} = call {half_result} {intrinsic}({half_operand} %{side}0, {half_operand} %{side}1)",
        ]
    body += [
        f"%both = shufflevector {half_result} %low, {half_result} %high, {_mask(range(_lanes(result)))}",
        f"ret {result} %both",
    ]
    return [f"declare {half_result} {intrinsic}({half_operand}, {half_operand})"], body


def _dot_products(sums, factors, bits, left_shift):
    """Adds to each int32 of the first operand the products of its fields of `bits`. Those on the right are signed."""
    body = [
        f"%sums0 = freeze {sums} %operand0",
        f"%left = bitcast {factors} %operand1 to {sums}",
        f"%right = bitcast {factors} %operand2 to {sums}",
    ]
    top = 32 - bits
    for field in range(32 // bits):
        body += [
            f"%left_on_top{field} = shl {sums} %left, splat (i32 {top - bits * field})",
            f"%right_on_top{field} = shl {sums} %right, splat (i32 {top - bits * field})",
            f"%left{field} = {left_shift} {sums} %left_on_top{field}, splat (i32 {top})",
            f"%right{field} = ashr {sums} %right_on_top{field}, splat (i32 {top})",
            f"%products{field} = mul {sums} %left{field}, %right{field}",
            f"%sums{field + 1} = add {sums} %sums{field}, %products{field}",
        ]
    return [*body, f"ret {sums} %sums{32 // bits}"]
