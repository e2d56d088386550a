"""The base policy, users' rules and their data, as one versioned OPA bundle."""

import gzip
import io
import json
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from counterfoil.core.values import JsonObject, canonical, digest, in_order
from counterfoil.policies.input import Window
from counterfoil.policies.sources import Sources

BASE = Path(__file__).parent / "rego"
ENTRY_KEYS: dict[str, dict[str, str]] = json.loads((BASE / "counterfoil/outputs/data.json").read_bytes())[
    "entry_keys"
]


@dataclass(frozen=True)
class Bundle:
    sources: Sources
    windows: frozenset[Window] = frozenset()
    packages: frozenset[str] = frozenset()  # the first part of each package's name
    on_demand: frozenset[str] = frozenset()

    @cached_property
    def revision(self) -> str:
        return digest([self._modules, self.sources.data, ENTRY_KEYS])[:16]

    @property
    def _modules(self) -> dict[str, str]:
        return _base_modules() | {module.name: module.text for module in self.sources.rules}

    def write(self, path: Path, extra: Mapping[str, str] | None = None) -> None:
        """The same rules give the same bytes. `extra` modules may be in any package."""
        built = {
            "revision": self.revision,
            "windows": sorted(self.windows),
            "on_demand": sorted(self.on_demand),
            "has_rules": bool(self.sources.rules),
        }
        data = self.sources.data | {"counterfoil": {"built": built, "outputs": {"entry_keys": ENTRY_KEYS}}}
        manifest: JsonObject = {"revision": self.revision, "rego_version": 1}
        if extra is None:  # leave room for an outside OPA's other bundles, and for its own access rules
            manifest["roots"] = sorted({"rules", *self.packages, *data})
        files = {name: text.encode() for name, text in {**self._modules, **(extra or {})}.items()}
        files |= {".manifest": canonical(manifest), "data.json": in_order(data).encode()}
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for name, content in files.items():
                member = tarfile.TarInfo(f"/{name}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        draft = path.with_name(f".{path.name}.part")  # a server may be reading the last one
        draft.write_bytes(gzip.compress(packed.getvalue(), mtime=0))
        draft.replace(path)


@cache
def _base_modules() -> dict[str, str]:
    paths = sorted(path for path in BASE.rglob("*.rego") if not path.name.endswith("_test.rego"))
    return {path.relative_to(BASE).as_posix(): path.read_text(encoding="utf-8") for path in paths}
