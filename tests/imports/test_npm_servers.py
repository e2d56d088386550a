"""The reference filesystem and memory servers, as published on npm."""

import subprocess

import pytest

from counterfoil import NotApplied
from counterfoil.imports.importing import import_mcp
from tests.imports.kit import call, connected, context, edit, failure
from tests.support.needs import needs

VERSION = "2026.8.31"


@pytest.fixture
def install(pytestconfig):
    def program(name):
        folder = pytestconfig.cache.mkdir(f"mcp-{name}-{VERSION}")
        npm = needs("npm")
        if not (folder / "installed").exists():
            package = f"@modelcontextprotocol/server-{name}@{VERSION}"
            flags = ["--ignore-scripts", "--no-audit", "--no-fund"]
            subprocess.run([npm, "install", "--prefix", folder, *flags, package], check=True)
            (folder / "installed").touch()
        return str(folder / f"node_modules/.bin/mcp-server-{name}")

    return program


async def test_the_filesystem_server_reads_previews_and_writes(install, tmp_path):
    path, note = tmp_path / "files.yaml", tmp_path / "note.txt"
    report = await import_mcp(path, command=[install("filesystem"), str(tmp_path)], trust_hints=True)
    assert (len(report.added), report.skipped) == (14, {})
    preview = {"tool": "edit_preview", "args": {"path": "${args.path}", "edits": "${args.edits}"}}
    edit(
        path,
        read_text_file={"errors": {"ENOENT": "not_found"}},
        edit_preview={"from": "edit_file", "side_effect": "read", "hidden": True, "fill": {"dryRun": True}},
        edit_file={"fill": {"dryRun": False}, "preview": preview},
    )
    async with connected(path) as tools:
        assert (await failure(call(tools["read_text_file"], {"path": str(note)}))).code == "not_found"
        assert [name for name, tool in tools.items() if await tool.source.hold(name)] == []
        await call(tools["write_file"], {"path": str(note), "content": "one"})
        change = {"path": str(note), "edits": [{"oldText": "one", "newText": "two"}]}
        assert "+two" in (await tools["edit_file"].hooks["preview"](change, context()))["content"]
        assert note.read_text() == "one"
        await call(tools["edit_file"], change)
        assert await call(tools["read_text_file"], {"path": str(note)}) == {"content": "two"}


async def test_the_memory_server_reconciles_a_write_by_a_read(install, tmp_path):
    path, store = tmp_path / "memory.yaml", tmp_path / "memory.jsonl"
    await import_mcp(
        path, command=[install("memory")], env={"MEMORY_FILE_PATH": str(store)}, trust_hints=True
    )
    name = "${args.entities.0.name}"
    look = {"tool": "open_nodes", "args": {"names": [name]}, "at": "entities", "where": {"name": name}}
    edit(path, create_entities={"reconcile": look})
    ana = {"name": "Ana", "entityType": "person", "observations": ["likes tea"]}
    async with connected(path) as tools:
        reconcile = tools["create_entities"].hooks["reconcile"]
        assert await reconcile({"entities": [ana]}, context()) == NotApplied()
        await call(tools["create_entities"], {"entities": [ana]})
        assert await reconcile({"entities": [ana]}, context()) == ana
    assert store.read_text().count("likes tea") == 1
