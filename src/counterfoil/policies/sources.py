"""One reading of the policy folders. What is checked is what is served, whatever is edited meanwhile."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from counterfoil.core.errors import ContractError
from counterfoil.core.values import Json, JsonObject, loads, plain, without_repeats
from counterfoil.imports import yaml_text
from counterfoil.policies.problem import Problem

RESERVED = ("counterfoil", "system")
_DATA_SUFFIXES = (".json", ".yaml", ".yml")


@dataclass(frozen=True)
class Module:
    name: str  # in the bundle, and so the same on every machine
    path: str
    text: str

    @property
    def is_test(self) -> bool:
        return self.name.endswith("_test.rego")


@dataclass
class Sources:
    modules: list[Module] = field(default_factory=list)
    data: JsonObject = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    @property
    def rules(self) -> list[Module]:
        return [module for module in self.modules if not module.is_test]

    def path_of(self, reported: str) -> str:
        """The file on disk for a name that OPA reports."""
        return next((module.path for module in self.modules if reported.endswith(module.name)), reported)


def read_sources(folders: Sequence[Path]) -> Sources:
    sources = Sources()

    def refuse(path: object, code: str, message: str, fix: str) -> None:
        sources.problems.append(Problem(file=str(path), line=0, code=code, message=message, fix=fix))

    try:
        files = list(_files(folders))
    except OSError as error:
        message = f"The policy folder cannot be read: {error.strerror}."
        refuse(error.filename, "unreadable", message, "Give the path of a folder of .rego files.")
        return sources
    for index, path, relative in files:
        try:
            if path.suffix == ".rego":
                text = path.read_text(encoding="utf-8-sig")
                sources.modules.append(Module(f"rules/{index}/{relative.as_posix()}", str(path), text))
            elif path.suffix.lower() in _DATA_SUFFIXES:
                _merge(sources.data, _document(path, relative), "data")
            elif path.name.lower().endswith((".rego", ".rego.txt")):
                refuse(path, "not-loaded", "It would not be loaded.", "End its name with .rego.")
        except (OSError, UnicodeError) as error:
            refuse(path, "unreadable", f"It cannot be read: {error}.", "Save it as readable UTF-8 text.")
        except (ValueError, RecursionError) as error:
            refuse(path, "bad-data", f"{' '.join(str(error).split())}.", "Correct the data file.")
    if folders and not sources.rules and not sources.problems:
        fix = "Add one; a file that says only `package rules` will do."
        refuse(folders[0], "no-rules", "There is no .rego file of rules here.", fix)
    return sources


def stamp(folders: Sequence[Path]) -> object:
    """A cheap value that changes whenever a file does."""
    try:
        stats = [(path, path.stat()) for _, path, _ in _files(folders)]
    except OSError as error:
        return str(error)
    return [(path, stat.st_ino, stat.st_size, stat.st_ctime_ns, stat.st_mtime_ns) for path, stat in stats]


def _files(folders: Sequence[Path]) -> Iterator[tuple[int, Path, Path]]:
    """Hidden names are passed over: editors keep drafts there, and Kubernetes a second copy."""

    def fail(error: OSError) -> None:
        raise error

    seen = set()
    for index, folder in enumerate(folders):
        for parent, children, names in os.walk(folder, onerror=fail, followlinks=True):
            if (real := Path(parent).resolve()) in seen:
                children.clear()
                continue
            seen.add(real)
            children[:] = sorted(name for name in children if not name.startswith((".", "__pycache__")))
            for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
                yield index, path, path.relative_to(folder)


def _document(path: Path, relative: Path) -> JsonObject:
    """As in OPA, a data file's content lands at the path of its folder."""
    text = path.read_text(encoding="utf-8-sig")
    is_json = path.suffix.lower() == ".json"
    value = plain(loads(text, object_pairs_hook=without_repeats) if is_json else _yaml(text))
    if value is None:
        return {}
    for part in reversed(relative.parent.parts):
        value = {part: value}
    if not isinstance(value, dict):
        raise ValueError("A data file at the top of a policy folder must hold an object")
    for key in value.keys() & {"rules", *RESERVED}:
        raise ValueError(f"data.{key} is kept for rules, so a data file cannot set it")
    return value


def _yaml(text: str) -> Json:
    try:
        return yaml_text.parse(text, "In the file", quantities=True).data
    except ContractError as error:
        raise ValueError(str(error).removesuffix(".")) from None


def _merge(into: JsonObject, new: JsonObject, path: str) -> None:
    for key, value in new.items():
        if key not in into:
            into[key] = value
        elif isinstance(value, dict) and isinstance(into[key], dict):
            _merge(into[key], value, f"{path}.{key}")
        else:
            raise ValueError(f"{path}.{key} is also set by another data file")
