"""from_transformers, against transformers itself."""

import json

import numpy as np
import pytest
import torch
import transformers

import tensorkiln as kiln
from helpers.attention import description
from helpers.gpu_check import GPU
from helpers.language_models import CONFIGURATIONS, VOCABULARY, make_model, some_ids
from tensorkiln._transformers import kinds

QUICK = "llama", "gemma2", "t5"


def assert_matches(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


def source_for(reference, batch):
    if not reference.config.is_encoder_decoder:
        return {}
    is_text = reference.main_input_name == "input_ids"
    return {reference.main_input_name: some_ids(batch, 6, seed=1) if is_text else torch.randn(batch, 8, 20)}


def assert_goes_on_as(reference, model):
    name = "decoder_input_ids" if reference.config.is_encoder_decoder else "input_ids"
    for batch, ends in (1, [1, 2, 9, 10]), (3, [6, 7, 10]):
        ids, source, state = some_ids(batch, 12), source_for(reference, batch), model.new_state()
        with torch.no_grad():
            expected = reference(**source, **{name: ids}).logits.numpy()
        for start, end in zip([0, *ends], ends, strict=False):
            inputs = {name: ids[:, start:end], **(source if start == 0 else {})}
            assert_matches(model.run(inputs, state=state)[0], expected[:, end - 1])
        state.truncate(8)
        logits = model.run({name: ids[:, 8:], "logit_positions": np.array([0, -2, 3])}, state=state)[0]
        assert_matches(logits, expected[:, [8, 10, 11]].reshape(-1, VOCABULARY))


@pytest.mark.parametrize(
    "kind", [kind if kind in QUICK else pytest.param(kind, marks=pytest.mark.long) for kind in CONFIGURATIONS]
)
def test_architecture(kind):
    reference = make_model(kind)
    module = kiln.from_transformers(reference)
    assert reference.config._attn_implementation == "eager"
    assert_goes_on_as(reference, kiln.compile(module))
    if kind in ("llama", "gemma2"):
        assert_is_lean(module, reference)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "kind", [kind if kind == "llama" else pytest.param(kind, marks=pytest.mark.long) for kind in QUICK]
)
def test_on_a_gpu(kind, tmp_path):
    reference = make_model(kind)
    model = kiln.compile(kiln.from_transformers(reference), target=GPU)
    assert "attention [" in description(model, tmp_path)
    assert_goes_on_as(reference, model)


def assert_is_lean(module, reference):
    """No key is repeated, no mask is made, and each weight is one constant."""
    layers = [node for node in module.walk() if node.operator == "attention"]
    assert len(layers) == reference.config.num_hidden_layers
    for index, node in enumerate(layers):
        _, keys, _, offset = node.inputs
        assert keys.shape[1] == 2 and offset.ndim == 0 and node.attributes["causal"]
        assert keys.producer.inputs[0].name == f"past.{index}.key"
        assert f"layers.{index}." in node.origin
    assert not any(value.dtype == "bool" for node in module.walk() for value in node.outputs)
    constants = [x.constant for node in module.walk() for x in node.inputs if x.constant is not None]
    assert len({x.ctypes.data for x in constants if x.shape == (VOCABULARY, 32)}) == 1


@pytest.mark.long
def test_a_folder_in_bfloat16_runs_in_float32(tmp_path):
    make_model("llama").bfloat16().save_pretrained(tmp_path)
    module = kiln.from_transformers(tmp_path)
    assert "tokenizer" not in module.metadata
    reference = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    assert_goes_on_as(reference, kiln.compile(module))


@pytest.mark.long
def test_frequencies_that_would_change_set_the_limit():
    factors = {"short_factor": [1.5] * 4, "long_factor": [3.0] * 4}
    reference = make_model(
        "phi3", original_max_position_embeddings=16, rope_parameters={"rope_type": "longrope", **factors}
    )
    with torch.no_grad():
        reference(some_ids(1, 20))  # This leaves it with the frequencies for long texts.
    model = kiln.compile(kiln.from_transformers(reference))
    assert json.loads(model.metadata["generation"])["max_length"] == 16
    assert_goes_on_as(reference, model)


@pytest.mark.long
def test_an_encoder_runs_once_and_only_first():
    model = kiln.compile(kiln.from_transformers(make_model("t5")))
    state, ids = model.new_state(), some_ids(1, 3)
    with pytest.raises(kiln.InputError, match="must be given in the first run"):
        model.run({"decoder_input_ids": ids}, state=state)
    with pytest.raises(kiln.InputError, match="batch of 2"):
        model.run({"decoder_input_ids": ids, "input_ids": some_ids(2, 3)}, state=state)
    model.run({"decoder_input_ids": ids, "input_ids": ids}, state=state)
    with pytest.raises(kiln.InputError, match="already has a source"):
        model.run({"decoder_input_ids": ids, "input_ids": ids}, state=state)


@pytest.mark.long
def test_an_encoder_has_a_limit():
    model = kiln.compile(kiln.from_transformers(make_model("bart")))
    assert len(list(kiln.generate(model, some_ids(1, 64), max_new_tokens=1))) == 1
    with pytest.raises(kiln.InputError, match="65 tokens, and the encoder's limit is 64"):
        list(kiln.generate(model, some_ids(1, 65)))


def test_a_model_that_leaves_more_in_its_cache_is_refused(monkeypatch):
    reference = make_model("llama")
    forward = transformers.LlamaModel.forward

    def keeping(self, input_ids, cache, inputs_embeds, **options):
        cache = transformers.DynamicCache(config=self.config) if cache is None else cache
        embedded = self.embed_tokens(input_ids)
        first = vars(cache).setdefault("first", embedded[:, :1])
        return forward(self, inputs_embeds=embedded + first, cache=cache, **options)

    monkeypatch.setattr(transformers.LlamaModel, "forward", keeping)
    with pytest.raises(kiln.ModelError, match="goes on from its keys and values"):
        kiln.from_transformers(reference)


def test_refusals(tmp_path):
    with pytest.raises(kiln.InputError, match="not Linear"):
        kiln.from_transformers(torch.nn.Linear(2, 2))
    with pytest.raises(kiln.InputError, match="AutoModelForCausalLM"):
        kiln.from_transformers(make_model("llama").model)
    with pytest.raises(kiln.ModelError, match="cannot load"):
        kiln.from_transformers(tmp_path)
    make_model("llama", tie_word_embeddings=False).model.save_pretrained(tmp_path)
    with pytest.raises(kiln.ModelError, match=r"lacks 1 weights.*lm_head"):
        kiln.from_transformers(tmp_path)


class Block(torch.nn.Module):
    def __init__(self, layer_idx, formula):
        super().__init__()
        self.layer_idx, self.formula = layer_idx, formula
        self.weight = torch.nn.Parameter(torch.randn(3))

    def forward(self, x, notes):
        return self.formula(self, x, notes)


class Stack(torch.nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.blocks = torch.nn.ModuleList(Block(index, formula) for index in range(4))

    def forward(self, x):
        notes = {}
        for block in self.blocks:
            x = block(x, notes)
        return x + sum(notes.values()) + getattr(self.blocks[-1], "result", 0)


def noting(block, x, notes):
    notes[0] = x + 1
    return x * block.weight


def noting_its_argument(block, x, notes):
    notes[0] = x
    return x * block.weight


def keeping_its_result(block, x, _):
    block.result = x * block.weight
    return block.result


OUTSIDE = [torch.randn(3) for _ in range(4)]


@pytest.mark.parametrize(
    ("formula", "firsts"),
    [
        (lambda block, x, _: x * block.weight, {0: 0, 1: 0, 2: 0, 3: 0}),
        (lambda block, x, _: x * (block.layer_idx % 2), {0: 0, 2: 0, 1: 1, 3: 1}),
        (lambda block, x, _: x - block.weight if block.layer_idx else block.weight - x, {1: 1, 2: 1, 3: 1}),
        (lambda block, x, _: x * OUTSIDE[block.layer_idx], {}),
        (lambda block, x, _: x.add_(block.weight) + 1, {}),
        (noting, {}),
        (noting_its_argument, {}),
        (keeping_its_result, {0: 0, 1: 0, 2: 0}),
        (lambda block, x, _: x * np.float32(block.layer_idx % 2), {0: 0, 2: 0, 1: 1, 3: 1}),
        (lambda block, x, _: x * torch.tensor(np.full(3, block.layer_idx)), {}),
    ],
    ids=[
        "weights",
        "numbers",
        "order",
        "other tensors",
        "writes",
        "side effects",
        "noted arguments",
        "kept results",
        "NumPy's numbers",
        "NumPy's arrays",
    ],
)
def test_layers_repeat_only_if_they_do_the_same(formula, firsts):
    with torch.no_grad():
        found = kinds.find_repeats(Stack(formula), (torch.ones(3),))
    assert {layer.module.layer_idx: first.module.layer_idx for layer, first in found.items()} == firsts


@pytest.mark.long
def test_more_layers_are_not_traced(monkeypatch):
    traced = []
    forward = transformers.models.llama.modeling_llama.LlamaMLP.forward

    def counting(self, x):
        traced.append(torch.compiler.is_exporting())
        return forward(self, x)

    monkeypatch.setattr(transformers.models.llama.modeling_llama.LlamaMLP, "forward", counting)
    kiln.from_transformers(make_model("llama", num_hidden_layers=6))
    assert sum(traced) == 1


@pytest.mark.long
@pytest.mark.parametrize("factor", [1, 2])
def test_a_path_for_the_first_tokens_must_not_matter(factor, monkeypatch):
    reference = make_model("llama")
    forward = transformers.LlamaModel.forward

    def asking(self, input_ids, cache, inputs_embeds, **options):
        embedded = self.embed_tokens(input_ids)
        if cache is None or cache.get_seq_length() == 0:
            embedded = torch.cat([embedded[:, :1] * factor, embedded[:, 1:]], 1)
        return forward(self, inputs_embeds=embedded, cache=cache, **options)

    monkeypatch.setattr(transformers.LlamaModel, "forward", asking)
    if factor == 1:
        assert_goes_on_as(reference, kiln.compile(kiln.from_transformers(reference)))
    else:
        with pytest.raises(kiln.ModelError, match="empty cache"):
            kiln.from_transformers(reference)
