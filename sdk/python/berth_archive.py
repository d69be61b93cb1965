"""A component has no files at run time. So it keeps its modules and their data in memory, and an
import that first runs inside `handle`, as `strptime` and `ZoneInfo` have, still works."""

import importlib.abc
import importlib.machinery
import importlib.resources.abc
import importlib.util
import io
import os
import sys
import types
import zipfile
from collections.abc import Sequence

SKIPPED = {"__pycache__", "cases", "ensurepip", "idlelib", "test", "tkinter", "turtledemo", "venv"}


class Archive(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self.zip = zipfile.ZipFile(io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1)
        # Otherwise reading it would import a codec, from it.
        self.zip.metadata_encoding = "utf-8"  # type: ignore[attr-defined]
        self.names: set[str] = set()

    def add(self, root: str) -> None:
        """Of two files with one name, the first stays."""
        for folder, folders, files in os.walk(root):
            skipped = SKIPPED if folder == root else {"__pycache__"}
            folders[:] = sorted(it for it in folders if it not in skipped and it[0] != ".")
            for file in sorted(it for it in files if it[0] != "." and not it.endswith(".so")):
                name = os.path.relpath(os.path.join(folder, file), root)
                if name not in self.names:
                    self.names.update([name, os.path.dirname(name) + "/"])
                    with open(os.path.join(folder, file), "rb") as content:
                        self.zip.writestr(name, content.read())

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        stem = name.replace(".", "/")
        for file in [f"{stem}/__init__.py", f"{stem}.py"]:
            if file in self.names:
                return importlib.util.spec_from_loader(name, Member(self.zip, file), origin=file)
        if f"{stem}/" in self.names and name.partition(".")[0] not in sys.stdlib_module_names:
            return importlib.machinery.ModuleSpec(name, None, is_package=True)
        return None


class Member(importlib.abc.SourceLoader):
    def __init__(self, archive: zipfile.ZipFile, file: str) -> None:
        self.archive = archive
        self.file = file

    def get_filename(self, name: str | None = None) -> str:
        return self.file

    def get_data(self, path: str) -> bytes:
        return self.archive.read(path)

    def get_resource_reader(self, name: str) -> Resources:
        folder = os.path.dirname(self.file)
        return Resources(zipfile.Path(self.archive, folder and f"{folder}/"))


class Resources(importlib.resources.abc.TraversableResources):
    def __init__(self, folder: zipfile.Path) -> None:
        self.folder = folder

    def files(self) -> importlib.resources.abc.Traversable:
        return self.folder


def install() -> None:
    archive = Archive()
    for root in filter(os.path.isdir, sys.path):
        archive.add(root)
    # After the built-in and the frozen modules, and before the files.
    sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), archive)
