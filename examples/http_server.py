"""Serves a model over HTTP, and runs the requests that are waiting as one batch.

    pip install aiohttp safetensors
    python examples/http_server.py model.so --port 8000
    curl --json '{"x": [[1, 2, 3, 4]]}' http://127.0.0.1:8000/run

The first axis of every input and output must be a symbolic batch, whose rows do not affect one another.
A request has one or more rows of each input, by name, as JSON or as a safetensors file. Its answer has the
same form.
"""

import argparse
import asyncio
import contextlib
import json
import socket
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy
from aiohttp import web

import tensorkiln as kiln

Arrays = dict[str, np.ndarray[Any, Any]]
Run = Callable[[Arrays], Arrays]

MAX_BODY_BYTES = 64 << 20


@dataclass(eq=False)
class Job:
    inputs: Arrays
    answer: asyncio.Future[Arrays]

    @property
    def rows(self) -> int:
        return len(next(iter(self.inputs.values())))

    def matches(self, other: "Job") -> bool:
        """Rows of other sizes, such as a longer sentence, go into another batch."""
        return self.inputs.keys() == other.inputs.keys() and all(
            array.shape[1:] == other.inputs[name].shape[1:] for name, array in self.inputs.items()
        )


class Batcher:
    """It never waits for a batch to fill: what arrives during one run makes the next."""

    def __init__(self, run: Run, max_rows: int, max_waiting: int) -> None:
        self.run, self.max_rows, self.max_waiting = run, max_rows, max_waiting
        self.waiting: list[Job] = []
        self.arrived = asyncio.Event()

    async def submit(self, inputs: Arrays) -> Arrays:
        if len(self.waiting) >= self.max_waiting:
            raise web.HTTPServiceUnavailable(text="too many requests are waiting")
        job = Job(inputs, asyncio.get_running_loop().create_future())
        self.waiting.append(job)
        self.arrived.set()
        return await job.answer

    async def work(self) -> None:
        # A run releases the GIL, so the event loop goes on taking requests.
        with ThreadPoolExecutor(1) as thread:
            while True:
                await self.arrived.wait()
                self.arrived.clear()
                while batch := self.take_batch():
                    results = await asyncio.wrap_future(thread.submit(self.run_batch, batch))
                    for job, result in zip(batch, results, strict=True):
                        if job.answer.cancelled():
                            continue
                        if isinstance(result, Exception):
                            job.answer.set_exception(result)
                        else:
                            job.answer.set_result(result)

    def take_batch(self) -> list[Job]:
        """The oldest job, and those that fit in with it."""
        batch: list[Job] = []
        rest, rows = [], 0
        for job in self.waiting:
            if not batch or (job.matches(batch[0]) and rows + job.rows <= self.max_rows):
                batch.append(job)
                rows += job.rows
            else:
                rest.append(job)
        self.waiting = rest
        return batch

    def run_batch(self, batch: list[Job]) -> list[Arrays | Exception]:
        """Only the model can find some faults, such as an index out of range. Halving finds whose it is."""
        try:
            return list(self.run_together(batch))
        except Exception as error:
            if len(batch) == 1:
                return [error]
        half = len(batch) // 2
        return self.run_batch(batch[:half]) + self.run_batch(batch[half:])

    def run_together(self, batch: list[Job]) -> list[Arrays]:
        if len(batch) == 1:
            return [self.run(batch[0].inputs)]
        outputs = self.run(
            {name: np.concatenate([j.inputs[name] for j in batch]) for name in batch[0].inputs}
        )
        ends = np.cumsum([job.rows for job in batch])
        return [
            {name: output[end - job.rows : end] for name, output in outputs.items()}
            for job, end in zip(batch, ends, strict=True)
        ]


def from_json(values: object, port: kiln.Port) -> np.ndarray[Any, Any]:
    """NumPy would cut a fraction off, or read a string, in silence."""
    array = np.asarray(values)
    if array.size and array.dtype.kind not in {"b": "b", "f": "iuf"}.get(port.dtype.kind, "iu"):
        raise ValueError(f'input "{port.name}" must hold {port.dtype} values')
    return np.asarray(values, port.dtype)


def read_inputs(body: bytes, is_json: bool, ports: Sequence[kiln.Port], max_rows: int) -> Arrays:
    """Raises ValueError for whatever could not be joined to other requests."""
    given = json.loads(body) if is_json else safetensors.numpy.load(body)
    needed = [port.name for port in ports if not port.has_default]
    if not isinstance(given, dict) or not set(needed) <= given.keys() <= {port.name for port in ports}:
        raise ValueError(f"the request must have the inputs {needed}")
    inputs = {}
    for port in ports:
        if port.name not in given:
            continue
        array = inputs[port.name] = from_json(given[port.name], port) if is_json else given[port.name]
        if array.dtype != port.dtype or array.ndim != len(port.shape):
            raise ValueError(f'input "{port.name}" must be {port.dtype}{list(port.shape)}')
    rows = {len(array) for array in inputs.values()}
    if len(rows) != 1 or not 1 <= min(rows) <= max_rows:
        raise ValueError(f"all inputs must have the same number of rows, from 1 to {max_rows}")
    return inputs


def make_app(
    run: Run, ports: Sequence[kiln.Port], max_rows: int, max_waiting: int = 256, joins: bool = True
) -> web.Application:
    batcher = Batcher(run, max_rows if joins else 1, max_waiting)

    async def handle(request: web.Request) -> web.Response:
        is_json = request.content_type == "application/json"
        body = await request.read()
        try:
            inputs = read_inputs(body, is_json, ports, max_rows)
        except Exception as error:  # The parsers raise many kinds.
            raise web.HTTPBadRequest(text=f"bad request: {error}") from None
        try:
            outputs = await batcher.submit(inputs)
        except kiln.InputError as error:
            raise web.HTTPBadRequest(text=f"bad request: {error}") from None
        if is_json:
            return web.json_response({name: output.tolist() for name, output in outputs.items()})
        return web.Response(body=safetensors.numpy.save(outputs))

    async def working(_: web.Application) -> AsyncIterator[None]:
        worker = asyncio.create_task(batcher.work())
        yield
        worker.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await worker

    app = web.Application(client_max_size=MAX_BODY_BYTES)
    app.router.add_post("/run", handle)
    app.cleanup_ctx.append(working)
    return app


def batch_of(port: kiln.Port) -> str | None:
    return port.shape[0] if port.shape and isinstance(port.shape[0], str) else None


def batched_inputs(model: kiln.Model) -> list[kiln.Port]:
    """Any other keeps its default, as weights do that an exporter has listed as inputs."""
    return [port for port in model.inputs if batch_of(port) or not port.has_default]


def keeps_rows(model: kiln.Model) -> bool:
    """Whether the outputs have the inputs' rows. Counting cannot tell, as the numbers may agree by chance."""
    inputs = batched_inputs(model)
    batches = {batch_of(port) for port in inputs}
    return all(
        batch_of(port) in batches and batches.isdisjoint(port.shape[1:]) for port in (*inputs, *model.outputs)
    )


def runner_of(model: kiln.Model) -> Run:
    if model.state:
        raise kiln.InputError("requests cannot share a model that has state")
    for port in (*batched_inputs(model), *model.outputs):
        if batch_of(port) is None:
            raise kiln.InputError(f'the first axis of "{port.name}" must be symbolic: compile with shapes=')
    names = [port.name for port in model.outputs]
    return lambda inputs: dict(zip(names, model.run(inputs), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="an artifact")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any that is free")
    parser.add_argument("--max-rows", type=int, default=16, help="in one batch")
    parser.add_argument("--threads", type=int, help="of one run")
    arguments = parser.parse_args()

    try:
        model = kiln.load(arguments.model, threads=arguments.threads)
        joins = keeps_rows(model)
        app = make_app(runner_of(model), batched_inputs(model), arguments.max_rows, joins=joins)
        listener = socket.create_server((arguments.host, arguments.port))
    except (kiln.Error, OSError, OverflowError) as error:
        raise SystemExit(f"error: {error}") from None
    if not joins:
        print("note: the outputs may have other rows than the inputs, so requests run alone", file=sys.stderr)
    print(f"serving on http://{arguments.host}:{listener.getsockname()[1]}/run", flush=True)
    web.run_app(app, sock=listener, print=None)


if __name__ == "__main__":
    main()
