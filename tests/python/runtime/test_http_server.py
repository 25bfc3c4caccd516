"""The example server, with real requests to ports that these tests open on the loopback address."""

import asyncio
import contextlib
import http.client
import json
import os
import re
import subprocess
import sys
import threading

import numpy as np
import pytest
import safetensors.numpy
from aiohttp.test_utils import TestClient as Client
from aiohttp.test_utils import TestServer as Server

import tensorkiln as kiln
from examples import http_server
from helpers import stateful, tiny_models
from helpers.onnx_models import parse
from helpers.paths import BUILD

TABLE = np.float32([1.5, 2.5, 3.5, 4.5])
LOOKUP = """(int64[batch, length] ids, float[batch, 1] gain) => (float[] y)
<float[4] table = {1.5, 2.5, 3.5, 4.5}> { found = Gather(table, ids) y = Mul(found, gain) }"""


@pytest.fixture(scope="module")
def model():
    return kiln.compile(parse(LOOKUP), shapes={"ids": ("batch", "length"), "gain": ("batch", 1)})


def request(*rows, gain=2):
    return {"ids": list(rows), "gain": [[gain]] * len(rows)}


def answer(*rows, gain=2):
    return 200, {"y": (TABLE[list(rows), ...] * gain).tolist()}


class Held:
    """A server whose first run lasts until the requests of `together` are all waiting."""

    def __init__(self, model, monkeypatch, max_rows=8, max_waiting=256):
        self.batches, self.submitted, self.released = [], 0, threading.Event()
        run, submit = http_server.runner_of(model), http_server.Batcher.submit

        def run_once_released(inputs):
            self.batches.append(inputs["ids"].shape)
            assert self.released.wait(60)
            return run(inputs)

        def count_and_submit(batcher, inputs):
            self.submitted += 1
            return submit(batcher, inputs)

        monkeypatch.setattr(http_server.Batcher, "submit", count_and_submit)
        joins = http_server.keeps_rows(model)
        self.app = http_server.make_app(run_once_released, model.inputs, max_rows, max_waiting, joins)

    def together(self, bodies):
        """Each body's status and answer. They arrive in this order."""

        async def post(client, body):
            async with client.post("/run", **body) as response:
                is_json = response.content_type == "application/json"
                return response.status, await (response.json() if is_json else response.read())

        async def send():
            async with Client(Server(self.app, host="127.0.0.1")) as client:
                tasks = []
                for body in [{"json": request([0])}, *bodies]:
                    before = self.submitted
                    tasks.append(asyncio.create_task(post(client, body)))
                    while not (tasks[-1].done() or (self.submitted > before and self.batches)):
                        await asyncio.sleep(0.001)
                self.released.set()
                return (await asyncio.gather(*tasks))[1:]

        replies = asyncio.run(asyncio.wait_for(send(), 60))
        del self.batches[0]
        return replies


def test_waiting_requests_of_one_size_share_a_batch(model, monkeypatch):
    server = Held(model, monkeypatch, max_rows=4)
    asked = [[[0, 1]], [[3, 3, 3]], [[1, 2], [2, 3]], [[2, 0, 1]], [[3, 0]], [[1, 1]]]
    replies = server.together([{"json": request(*rows, gain=i)} for i, rows in enumerate(asked)])
    assert replies == [answer(*rows, gain=i) for i, rows in enumerate(asked)]
    assert server.batches == [(4, 2), (2, 3), (1, 2)]


def test_a_binary_request_gets_a_binary_answer(model, monkeypatch):
    server = Held(model, monkeypatch)
    body = safetensors.numpy.save({"ids": np.int64([[3, 0]]), "gain": np.float32([[2]])})
    text, (status, binary) = server.together([{"json": request([1, 2])}, {"data": body}])
    assert (text, server.batches) == (answer([1, 2]), [(2, 2)])
    assert (status, {"y": safetensors.numpy.load(binary)["y"].tolist()}) == answer([3, 0])


def test_a_bad_request_fails_alone(model, monkeypatch):
    as_json = {"headers": {"Content-Type": "application/json"}}
    narrow = {"ids": np.int32([[0, 1]]), "gain": np.float32([[1]])}
    bad = [
        ({"json": request([0, 4])}, "out of range"),
        ({"json": request([-5, 0])}, "out of range"),
        ({"json": {"ids": [[0, 1]], "gain": [[1, 2]]}}, "the model expects"),
        ({"json": request([0, 1.5])}, "must hold int64"),
        ({"json": request([0, 2**63])}, "bad request"),
        ({"json": request([0, "1"])}, "must hold int64"),
        ({"json": request([0, 1], [2])}, "bad request"),
        ({"json": request(0)}, "must be int64"),
        ({"json": request(*[[0, 1]] * 9)}, "from 1 to 8"),
        ({"json": request([0, 1]) | {"gain": [[1], [2]]}}, "same number of rows"),
        ({"json": request([0, 1]) | {"other": [1]}}, "must have the inputs"),
        ({"json": {"ids": [[0, 1]]}}, "must have the inputs"),
        ({"json": [1]}, "must have the inputs"),
        ({"data": b"{", **as_json}, "bad request"),
        ({"data": b"not a tensor file"}, "bad request"),
        ({"data": safetensors.numpy.save(narrow)}, "must be int64"),
    ]
    server = Held(model, monkeypatch)
    good = [{"json": request([1, 3], gain=i)} for i in range(len(bad))]
    replies = server.together(
        [body for pair in zip(good, bad, strict=True) for body in (pair[0], pair[1][0])]
    )
    assert server.batches[0] == (8, 2)
    assert replies[::2] == [answer([1, 3], gain=i) for i in range(len(bad))]
    for (status, text), (_, message) in zip(replies[1::2], bad, strict=True):
        assert status == 400 and message in text.decode()


def test_a_full_queue_turns_requests_away(model, monkeypatch):
    replies = Held(model, monkeypatch, max_waiting=2).together([{"json": request([1])}] * 3)
    assert replies == [answer([1]), answer([1]), (503, b"too many requests are waiting")]


def test_models_that_cannot_be_batched_are_refused():
    with pytest.raises(kiln.InputError, match='the first axis of "x" must be symbolic'):
        http_server.runner_of(kiln.compile(tiny_models.dense(), shapes={"x": (2, 4)}))
    with pytest.raises(kiln.InputError, match="has state"):
        http_server.runner_of(stateful.CASES["newest first"].compile())


@contextlib.contextmanager
def served(model, tmp_path):
    """Gives a function that posts a request to the script."""
    model.save(tmp_path / "model.so")
    command = [sys.executable, http_server.__file__, tmp_path / "model.so", "--port", "0"]
    environment = os.environ | {"PYTHONPATH": str(BUILD / "python")}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            port = re.fullmatch(r"serving on http://127\.0\.0\.1:(\d+)/run\n", server.stdout.readline())[1]
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", int(port), timeout=60)) as client:

                def post(inputs):
                    client.request("POST", "/run", json.dumps(inputs), {"Content-Type": "application/json"})
                    response = client.getresponse()
                    return response.status, json.load(response)

                yield post
        finally:
            server.terminate()
    assert server.returncode == 0


def test_the_script(model, tmp_path):
    with served(model, tmp_path) as post:
        assert post(request([2, 0])) == answer([2, 0])


def test_an_input_with_a_default_needs_no_batch(tmp_path):
    listed = "(float[batch, 2] x, float[2] bias = {1, 2}) => (float[] y) { y = Add(x, bias) }"
    model = kiln.compile(parse(listed))
    assert model.inputs[1].has_default and http_server.keeps_rows(model)
    with served(model, tmp_path) as post:
        assert post({"x": [[10, 20]]}) == (200, {"y": [[11, 22]]})


@pytest.mark.parametrize(
    "body", ["y = Transpose(ids)", "t = Transpose(ids) y = MatMul(ids, t)", "y = Unique(ids)"]
)
def test_requests_run_alone_if_the_outputs_may_have_other_rows(body, monkeypatch):
    """Two requests of two columns give two rows, which are not one for each."""
    model = kiln.compile(parse(f"(int64[batch, length] ids, float[batch, 1] gain) => (y) {{ {body} }}"))
    requests = [request([1, 1]), request([3, 3])]
    expected = [(200, {"y": model(**each).tolist()}) for each in requests]
    assert Held(model, monkeypatch).together([{"json": each} for each in requests]) == expected
