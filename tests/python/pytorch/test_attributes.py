"""Attributes that a model changes, and that are not buffers."""

import pytest
import torch
from torch import nn

import tensorkiln as kiln

pytestmark = pytest.mark.filterwarnings("ignore:The tensor attribute")

X = torch.tensor([1.0, 2.0])


class Keeping(nn.Module):
    def __init__(self, step, **attributes):
        super().__init__()
        self.step = step
        vars(self).update(attributes)
        self.eval()

    def forward(self, x):
        return self.step(self, x)


def counting(self, x):
    self.seen = x
    self.kept += 1
    self.last = x
    return x * self.kept


def differencing(self, x):
    change, self.kept = x - self.kept, x
    return change


def appending(self, x):
    self.kept.append(x)
    return torch.stack(self.kept).sum(0)


def starting_late(self, x):
    self.kept = x + getattr(self, "kept", 0)
    return self.kept * 2


@pytest.mark.parametrize(
    ("step", "start"),
    [
        (counting, {"kept": 0}),
        (differencing, {"kept": X.clone()}),
        (appending, {"kept": []}),
        (starting_late, {}),
    ],
)
def test_memory_between_runs_is_refused(step, start):
    inner, before = Keeping(step, **start), repr(start.get("kept"))
    with pytest.raises(kiln.ModelError, match=r'keeps "0.kept" from one run'):
        kiln.from_torch(nn.Sequential(inner).eval(), (X,))
    assert repr(getattr(inner, "kept", None)) == before


def test_caches_and_records_are_taken():
    def step(self, x):
        if self.table is None:
            self.table = torch.arange(2.0)
        self.calls += 1
        self.inputs.append(x)
        return x + self.table

    net = Keeping(step, table=None, calls=0, inputs=[])
    assert kiln.interpret(kiln.from_torch(net, (X,)), {"x": X})[0].tolist() == [1, 3]
    assert (net.table, net.calls, net.inputs) == (None, 0, [])


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_weights_that_a_hook_computes_are_taken():
    net = nn.utils.weight_norm(nn.Linear(2, 3)).eval()
    (y,) = kiln.interpret(kiln.from_torch(net, (X,)), {"input": X})
    torch.testing.assert_close(torch.from_numpy(y), net(X))


@pytest.mark.long
def test_the_cache_of_transformers_gets_a_hint():
    from helpers.language_models import make_model

    with pytest.raises(kiln.ModelError, match="use_cache=False"):
        kiln.from_torch(make_model("llama", num_hidden_layers=1), (torch.tensor([[1, 2, 3]]),))
