"""What is promised to every later release. A line of public_api.txt may gain optional parts, and is never removed."""

import enum
import inspect
import re
from pathlib import Path

import pytest
import typer

import cliffless
from cliffless import backend, cli, zoo
from cliffless.compat.litert import SignatureRunner

ray = pytest.importorskip("cliffless.ray", exc_type=ImportError)

ROOT = Path(__file__).parents[1]
INSTANCES = {cliffless.SessionOptions: cliffless.SessionOptions(), cliffless.RunOptions: cliffless.RunOptions()}
INSTANCES[cliffless.NodeArg] = cliffless.NodeArg({"name": "", "type": "", "shape": None})
INSTANCES[cliffless.ModelMetadata] = cliffless.ModelMetadata({})
ONLY_RETURNED = (cliffless.ModelMetadata, cliffless.NodeArg, SignatureRunner)  # so their constructors are private


def parameters(function):
    listed = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in listed if each.name != "self"]
    return str(inspect.Signature(bare))


def describe(name, thing):
    if not inspect.isclass(thing):
        yield name + (parameters(thing) if callable(thing) else "")
    elif issubclass(thing, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value}" for member in thing)
    elif issubclass(thing, Exception):
        yield f"{name} is a {', '.join(base.__name__ for base in thing.__bases__)}"
    else:
        yield name + ("" if thing in ONLY_RETURNED else parameters(thing))
        holder = INSTANCES.get(thing, thing)
        for member in dir(holder):
            if not member.startswith("_"):
                yield from describe(f"{name}.{member}", getattr(holder, member))


def commands(name, command):
    words = [option for each in command.params for option in (*each.opts, *each.secondary_opts) if option[0] == "-"]
    yield from (f"{name} {word}".strip() for word in ["", *words])
    for key, inner in getattr(command, "commands", {}).items():
        yield from commands(f"{name} {key}", inner)


def surface():
    for module in cliffless, backend, ray, zoo:
        for name in module.__all__:
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    yield from describe("SignatureRunner", SignatureRunner)
    yield from commands("cliffless", typer.main.get_command(cli.app))
    source = "".join(file.read_text() for file in Path(cliffless.__file__).parent.rglob("*.py"))
    yield from re.findall(r'"(CLIFFLESS_[A-Z_]+)"', source)


def test_names_parameters_commands_flags_and_variables_are_pinned():
    assert set(surface()) == set((ROOT / "tests/public_api.txt").read_text().splitlines())


def test_the_manual_names_all_of_it():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    words = set(re.findall(r"[\w-]+", manual))
    names = {re.split(r"[. ]", re.split(r"\(| = | is a ", line)[0])[-1] for line in surface()}
    assert sorted(names - words) == []


def test_every_link_in_the_manual_leads_somewhere():
    def leads_somewhere(page, link):
        path, _, heading = link.partition("#")
        file = page.parent / path if path else page
        if not heading or not file.exists():
            return file.exists()
        titles = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
        return heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]

    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text())]
    assert links and [each for each in links if not leads_somewhere(*each)] == []
