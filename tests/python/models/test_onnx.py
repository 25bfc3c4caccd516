"""Whole models against ONNX Runtime. The cases marked `long` run under scripts/test-models."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import tensorkiln as kiln
from benchmarks.engines import TOLERANCE, onnxruntime_runner, relative_error
from benchmarks.zoo import CNNS, OTHER_CNNS, Variant, example_inputs, fetch
from benchmarks.zoo.catalog import label
from benchmarks.zoo.variant import EXPORTERS
from helpers.threads import run_on_any_threads

SEQUENCE_MODELS = ("bert_base", "vit_b_16", "gpt2", "whisper_encoder", "lstm")
# Random weights are fitted to the images of a batch of 4. On others this network's activations grow until
# ONNX Runtime itself is twice the tolerance away from float64.
EXPLODING = ("efficientnet_b0",)


def cases(quick, long):
    return [pytest.param(variant, id=label(variant)) for variant in quick] + [
        pytest.param(variant, id=label(variant), marks=pytest.mark.long) for variant in long
    ]


def reference_for(variant):
    return onnxruntime_runner(fetch(variant), threads=2)


@pytest.mark.parametrize(
    "variant",
    cases(
        quick=[
            *(Variant(name) for name in ("resnet18", *CNNS)),
            Variant("mobilenet_v2", batch=8, exporter="dynamo"),
            Variant("mobilenet_v2", folded=False),
            *(Variant(name, small=True, batch=2, tokens=19) for name in SEQUENCE_MODELS),
            Variant("faster_rcnn", small=True),
        ],
        long=[
            *(Variant(name, batch=8) for name in ("resnet18", *CNNS)),
            *(Variant(name, exporter="dynamo") for name in (*CNNS, *SEQUENCE_MODELS)),
            *(Variant(name, folded=False) for name in ("resnet50", "googlenet")),
            *(
                Variant(name, batch=batch)
                for name in (*OTHER_CNNS, "inception_v3", *SEQUENCE_MODELS)
                for batch in (1, 4 if name in EXPLODING else 8)
            ),
            Variant("bert_base", tokens=384),
            Variant("faster_rcnn"),
        ],
    ),
)
def test_static_model_matches(variant, tmp_path):
    inputs = example_inputs(variant)
    kiln.compile(fetch(variant)).save(tmp_path / "model.so")
    outputs = run_on_any_threads(tmp_path / "model.so", inputs, counts=(7, 64))
    (tmp_path / "model.so").unlink()
    assert relative_error(outputs, reference_for(variant)(inputs)) <= TOLERANCE


@pytest.mark.parametrize(
    "variant",
    cases(
        quick=[
            Variant("mobilenet_v2", symbolic=True),
            Variant("minilm", symbolic=True),
            *(
                Variant(name, symbolic=True, small=True, exporter=exporter)
                for name in SEQUENCE_MODELS
                for exporter in EXPORTERS
            ),
        ],
        long=[Variant(name, symbolic=True) for name in (*CNNS, *SEQUENCE_MODELS) if name != "mobilenet_v2"],
    ),
)
def test_one_artifact_serves_every_size(variant):
    model, reference = kiln.compile(fetch(variant)), reference_for(variant)
    for batch, tokens in [(1, 128), (8, 19), (3, 1), (1, 384)]:
        inputs = example_inputs(replace(variant, batch=batch, tokens=tokens))
        assert relative_error(model.run(inputs), reference(inputs)) <= TOLERANCE, (batch, tokens)


@pytest.mark.parametrize(
    "variant",
    cases(
        quick=[Variant("gpt2_cached", symbolic=True, small=True, exporter=name) for name in EXPORTERS],
        long=[Variant("gpt2_cached", symbolic=True)],
    ),
)
def test_decoding_with_a_growing_cache(variant):
    model, reference = kiln.compile(fetch(variant)), reference_for(variant)
    example = example_inputs(replace(variant, batch=2, tokens=7))
    past_names = [name for name in example if name.startswith("past_")]
    inputs = example | {name: example[name][:, :, :0] for name in past_names}
    for step in range(12):
        outputs = model.run(inputs)
        assert relative_error(outputs, reference(inputs)) <= TOLERANCE, step
        logits, *present = outputs
        inputs = {"input_ids": logits[:, -1:].argmax(-1), **dict(zip(past_names, present, strict=True))}


def output_step(path):
    """The distance between neighbouring values of a quantised model's output."""
    graph = onnx.load(path).graph
    (dequantise,) = (node for node in graph.node if graph.output[0].name in node.output)
    (scale,) = (tensor for tensor in graph.initializer if tensor.name == dequantise.input[1])
    return onnx.numpy_helper.to_array(scale).item()


QUANTISED = cases(quick=[Variant("resnet_qdq", small=True)], long=[Variant("resnet_qdq")])


def run_as_written(path, inputs):
    """ONNX Runtime without its fused integer kernels, which saturate on some CPUs."""
    return onnxruntime_runner(path, threads=2, optimise=False)(inputs)


@pytest.mark.parametrize("variant", QUANTISED)
def test_quantised_model_is_close(variant):
    # A value near a tie may round either way, and later layers spread that. On these models ONNX Runtime's
    # two modes end up to 3 steps apart, and OpenVINO is up to 6 from them. The next test is the exact one.
    path, inputs = fetch(variant), example_inputs(variant)
    (expected,) = run_as_written(path, inputs)
    (actual,) = kiln.compile(path).run(inputs)
    assert actual.shape == expected.shape
    assert np.rint(np.abs(actual - expected).max() / output_step(path)) <= 6


@pytest.mark.parametrize("variant", QUANTISED)
def test_quantised_layers_differ_only_at_ties(variant, tmp_path):
    model, inputs = onnx.load(fetch(variant)), example_inputs(variant)
    graph = model.graph
    activations = [node.output[0] for node in graph.node if node.op_type == "QuantizeLinear"]
    del graph.output[:]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in activations)
    onnx.save(model, tmp_path / "exposed.onnx")
    expected = run_as_written(tmp_path / "exposed.onnx", inputs)

    # Every layer reads the reference's activations, so that no difference reaches the next one.
    for name, output, value in zip(activations, graph.output, expected, strict=True):
        dtype = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        output.CopyFrom(onnx.helper.make_tensor_value_info(name, dtype, value.shape))
        graph.input.append(onnx.helper.make_tensor_value_info(f"given {name}", dtype, value.shape))
        inputs[f"given {name}"] = value
    for node in graph.node:
        if node.input[0] in activations:
            node.input[0] = f"given {node.input[0]}"

    for name, ours, theirs in zip(activations, kiln.compile(model).run(inputs), expected, strict=True):
        steps = np.abs(ours.astype(np.int32) - theirs)
        assert steps.max() <= 1, name
        # Pooling an even number of integers makes exact ties: a quarter of the results for 2x2.
        assert steps.mean() <= (0.25 if "pool" in name.lower() else 0.01), name
