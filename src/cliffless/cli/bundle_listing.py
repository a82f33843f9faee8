"""What `explain` prints for a .cliff file that has several targets."""

from collections.abc import Iterator

from cliffless.cli.printing import byte_count, counted
from cliffless.errors import InputError
from cliffless.runtime.bundle import Bundle, Member
from cliffless.runtime.program import target_label


def member_lines(title: str, bundle: Bundle) -> Iterator[str]:
    best = bundle.best()
    yield f"{title} holds {counted(len(bundle.members), 'program')}{'' if best else ', and this machine can run none'}"
    width = max(len(target_label(member.target)) for member in bundle.members)
    for member in bundle.members:
        shared = _shared_bytes(member, bundle)
        taken = "; this machine takes it" if member is best else ""
        sizes = f"weights {byte_count(member.weight_bytes)}, of which {byte_count(shared)} are shared"
        yield f"  {target_label(member.target):<{width}}  {sizes}{taken}"
    yield ""


def _shared_bytes(member: Member, bundle: Bundle) -> int:
    others = {
        (extent.start, extent.size) for other in bundle.members if other is not member for extent in other.weights
    }
    return sum(extent.size for extent in member.weights if (extent.start, extent.size) in others)


def member_for(bundle: Bundle, text: str) -> Member:
    """The program that `--target` names, as `compile` takes it or as `member_lines` lists it."""
    if text.lower() == "host":
        return bundle.best() or bundle.members[0]
    by_label = {target_label(member.target): member for member in bundle.members}
    if text in by_label:
        return by_label[text]
    from cliffless.cpu.targets import find_target

    for bfloat16 in False, True:
        label = find_target(text, bfloat16=bfloat16).label
        if label in by_label:
            return by_label[label]
    raise InputError(f"the file has no program for {text}. It has {', '.join(by_label)}")
