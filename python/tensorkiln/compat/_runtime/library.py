"""A compiled model, and its files: the native artifact, bare or in a tar archive."""

from __future__ import annotations

import json
import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorkiln as kiln

from .._errors import TVMError, as_tvm_errors
from .._files import saving
from .arrays import NDArray
from .devices import Device, device
from .graph import GraphExecutor, GraphModule
from .module import Module


class Library(Module):
    """An artifact has one model and does not record its `mod_name`, so a loaded one answers to any."""

    def __init__(self, model: kiln.Model, mod_name: str | None = None) -> None:
        self.model = model
        self._name = mod_name

    def get_function(self, name: str, query_imports: bool = False) -> Any:
        if self._name not in (None, name):
            return super().get_function(name)
        return lambda *devices: GraphExecutor(*self.place(devices))

    @as_tvm_errors()
    def place(self, devices: Any) -> tuple[kiln.Model, Device]:
        """The model, loaded for the one of `devices` that it was compiled for."""
        kind = device(self.model.target.partition(":")[0]).kind
        given = list(devices) if isinstance(devices, list | tuple) else [devices]
        chosen = next((each for each in given if isinstance(each, Device) and each.kind == kind), None)
        if chosen is None:
            raise TVMError(f"the library was built for {kind}, and cannot run on {given}")
        number, threads = 0 if kind == "cpu" else chosen.device_id, _thread_count()
        if number == 0 and threads is None:
            return self.model, chosen
        with tempfile.TemporaryDirectory() as folder:
            self.model.save(Path(folder, "mod.so"))
            return kiln.load(Path(folder, "mod.so"), threads=threads, device=number), chosen

    @as_tvm_errors()
    def export_library(
        self, file_name: str | os.PathLike[str], fcompile: object = None, **linking: object
    ) -> None:
        """The artifact is linked already, for any target, so the options of the linker are ignored."""
        if os.fspath(file_name).lower().endswith(".tar"):
            write_archive(file_name, self.model, {})
        else:
            self.model.save(file_name)


class Factory(Library):
    """What `relay.build` gives. Its parameters are inside the artifact, so it lists none."""

    type_key = "GraphExecutorFactory"

    def __init__(self, model: kiln.Model, mod_name: str) -> None:
        super().__init__(model, mod_name)
        self.libmod_name = mod_name
        self.lib = self.module = Library(model, mod_name)
        self.params: dict[str, NDArray] = {}
        self.graph_json = _graph_json(model)

    def get_graph_json(self) -> str:
        return self.graph_json

    get_executor_config = get_graph_json

    def get_lib(self) -> Library:
        return self.lib

    def get_params(self) -> dict[str, NDArray]:
        return self.params

    def __iter__(self) -> Iterator[Any]:
        return iter((self.graph_json, self.lib, self.params))


@as_tvm_errors()
def load_module(path: str | os.PathLike[str], fmt: str = "") -> Library:
    if not os.path.isfile(path):
        raise ValueError(f"cannot find file {os.fspath(path)}")
    if not os.fspath(path).lower().endswith(".tar"):
        return Library(kiln.load(path))
    with tempfile.TemporaryDirectory() as folder:
        return Library(kiln.load(extract_artifact(path, folder)))


def create(graph_json_str: str, libmod: Library, device: Any = None, *, ctx: Any = None) -> GraphModule:
    """`graph_executor.create`. The library holds the whole program, so the graph is not needed."""
    if not isinstance(libmod, Library):
        raise TypeError(f"expected a library from relay.build or load_module, not {type(libmod).__name__}")
    return GraphModule(GraphExecutor(*libmod.place(device or ctx)))


def write_archive(
    path: str | os.PathLike[str], model: kiln.Model, others: Mapping[str, bytes | bytearray]
) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        saving(path) as file,
        tarfile.open(fileobj=file, mode="w") as archive,
    ):
        model.save(Path(folder, "mod.so"))
        for name, contents in others.items():
            Path(folder, name).write_bytes(contents)
        for name in ("mod.so", *others):
            archive.add(Path(folder, name), name)


def extract_artifact(path: str | os.PathLike[str], folder: str) -> Path:
    try:
        with tarfile.open(path) as archive:
            member = next((each for each in archive if each.isfile() and each.name.endswith(".so")), None)
            source = None if member is None else archive.extractfile(member)
            if source is None:
                raise TVMError(
                    f"{os.fspath(path)} holds no library; an archive from TVM itself must be built again"
                )
            with open(Path(folder, "mod.so"), "wb") as copy:
                shutil.copyfileobj(source, copy)
    except (tarfile.TarError, OSError) as error:
        raise TVMError(f"cannot read the archive {os.fspath(path)}: {error}") from None
    return Path(folder, "mod.so")


def _thread_count() -> int | None:
    text = os.environ.get("TVM_NUM_THREADS", "")
    return int(text) if text.isdecimal() and int(text) > 0 else None


def _graph_json(model: kiln.Model) -> str:
    """In TVM's schema: the inputs, and one node for the whole program."""
    count, ports = len(model.inputs), (*model.inputs, *model.outputs)
    attrs = {
        "func_name": "main",
        "num_inputs": str(count),
        "num_outputs": str(len(model.outputs)),
        "flatten_data": "0",
    }
    program = {"op": "tvm_op", "name": "main", "attrs": attrs, "inputs": [[i, 0, 0] for i in range(count)]}
    graph = {
        "nodes": [*({"op": "null", "name": port.name, "inputs": []} for port in model.inputs), program],
        "arg_nodes": list(range(count)),
        "heads": [[count, place, 0] for place in range(len(model.outputs))],
        "node_row_ptr": [*range(count + 1), len(ports)],
        "attrs": {
            "dltype": ["list_str", [port.dtype.name for port in ports]],
            "shape": [
                "list_shape",
                [[size if isinstance(size, int) else -1 for size in port.shape] for port in ports],
            ],
            "storage_id": ["list_int", list(range(len(ports)))],
        },
    }
    return json.dumps(graph, indent=2)
