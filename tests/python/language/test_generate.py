"""generate, against transformers' own."""

import copy
import json
import subprocess
import sys
import wave

import numpy as np
import onnx
import pytest
import tokenizers
import torch
import transformers

import tensorkiln as kiln
from helpers import tiny_models
from helpers.commands import run_kiln
from helpers.language_models import VOCABULARY, make_model, make_tokenizer, some_ids
from helpers.paths import BUILD
from tensorkiln._generate import choosing, steps
from tensorkiln._generate.choosing import Sampler
from tensorkiln._generate.text import Text
from tensorkiln._transformers import loading

PROMPT = some_ids(1, 9)


def their_tokens(reference, prompt=PROMPT, count=20, **options):
    options = {"attention_mask": torch.ones_like(prompt), "do_sample": False, **options}
    tokens = reference.generate(prompt, max_new_tokens=count, **options)[0].tolist()
    return tokens[1 if reference.config.is_encoder_decoder else prompt.shape[1] :]


def ours(model, prompt=PROMPT, count=20, **options):
    return list(kiln.generate(model, prompt, max_new_tokens=count, **options))


@pytest.fixture(scope="module")
def reference():
    """Its stop token is never the likeliest."""
    reference = make_model("llama", num_hidden_layers=2, head_dim=8, tie_word_embeddings=False)
    reference.lm_head.weight.data[2] = 0
    return reference


@pytest.fixture(scope="module")
def tokenizer():
    return make_tokenizer()


@pytest.fixture(scope="module")
def model(reference, tokenizer):
    return kiln.compile(kiln.from_transformers(reference, tokenizer=tokenizer))


@pytest.fixture
def runs(model, monkeypatch):
    """The number of tokens in each run."""
    lengths, run = [], model.run

    def counting(inputs, **options):
        lengths.append(inputs["input_ids"].shape[1])
        return run(inputs, **options)

    monkeypatch.setattr(model, "run", counting)
    return lengths


def test_greedy_tokens_stream(reference, model, runs):
    expected = their_tokens(reference)
    assert len(set(expected)) > 5
    stream = kiln.generate(model, PROMPT[0].tolist(), max_new_tokens=20)
    assert [next(stream), next(stream)] == expected[:2] and runs == [9, 1]
    assert list(stream) == expected[2:]
    assert ours(model, count=0) == []


def test_stop_tokens(reference, model):
    stop = their_tokens(reference)[6]
    assert ours(model, stop_tokens=[stop, 0]) == their_tokens(reference, eos_token_id=[stop, 0])


def test_a_long_prompt_goes_in_pieces(reference, model, runs, monkeypatch):
    monkeypatch.setattr(steps, "_PIECE", 16)
    assert ours(model, some_ids(1, 37), 5) == their_tokens(reference, some_ids(1, 37), 5)
    assert runs[:4] == [16, 16, 5, 1]


def test_the_limit(model, caplog):
    with pytest.raises(kiln.InputError, match="65 tokens, and the model's limit is 64"):
        kiln.generate(model, some_ids(1, 65))
    with pytest.raises(kiln.InputError, match="65 tokens in all, and the limit is 64"):
        model.run({"input_ids": some_ids(1, 65)}, state=model.new_state())
    assert len(ours(model, some_ids(1, 60), stop_tokens=(), prompt_lookup=True)) == 5
    assert "at the limit" in caplog.text


@pytest.mark.parametrize("options", [{}, {"temperature": 0.2, "seed": 1}])
def test_prompt_lookup_changes_no_token(model, runs, options):
    options = {"prompt": [5, 6, 7] * 3, "count": 55, "stop_tokens": (), **options}
    expected = ours(model, **options)
    runs.clear()
    assert ours(model, prompt_lookup=4, **options) == expected
    assert runs[0] == 9 + 4
    assert options.keys() > {"seed"} or len(runs) < 55


def test_a_state_goes_on(reference, model):
    expected, state = their_tokens(reference), model.new_state()
    stream = kiln.generate(model, PROMPT, state=state, prompt_lookup=True)
    first = [next(stream) for _ in range(7)]
    stream.close()
    assert state.length == 9 + 6
    assert first + ours(model, first[-1:], 13, state=state) == expected
    with pytest.raises(kiln.InputError, match="already holds 28 tokens"):
        kiln.generate(model, "And then?", state=state)


def test_no_guesses_go_into_a_state_that_cannot_be_cut_back(caplog):
    """The next token is the sum of all so far, modulo 5."""
    builder = kiln.Builder()
    ids, before = builder.input("input_ids", "int64", [1, "length"]), builder.input("before", "int64", [1, 1])
    sums = before + kiln.ops.cum_sum(ids, axis=1)
    logits = kiln.ops.gather(builder.constant(np.eye(5, dtype=np.float32)), sums % 5)
    module = builder.finish(
        {"logits": logits, "after": before + kiln.ops.reshape(kiln.ops.reduce_sum(ids), [1, 1])}
    )
    model, tokens = kiln.compile(module, state={"before": "after"}), [1, 2, 0, 1, 2]
    actual = ours(model, tokens, 8, prompt_lookup=True)
    for _ in range(8):
        tokens.append(sum(tokens) % 5)
    assert actual == tokens[5:] and "prompt lookup is off" in caplog.text


def give_settings(monkeypatch, reference, settings):
    """Every model gets the metadata that an import with these settings would write."""
    changed = copy.deepcopy(reference)
    changed.generation_config.update(**settings)
    metadata = loading.describe(changed, None, 64)
    monkeypatch.setattr(kiln.Model, "metadata", property(lambda _: metadata))


@pytest.mark.parametrize(
    "settings",
    [
        {"repetition_penalty": 1.5},
        {"no_repeat_ngram_size": 1},
        {"no_repeat_ngram_size": 2},
        {"forced_eos_token_id": 2},
        lambda plain: {"suppress_tokens": plain[3:5], "begin_suppress_tokens": plain[:1]},
        lambda plain: {"bad_words_ids": [plain[2:4], plain[8:9]]},
        lambda plain: {"eos_token_id": plain[2], "min_new_tokens": 6},
        lambda plain: {"eos_token_id": plain[2], "min_length": 12},
        lambda plain: {"sequence_bias": [[plain[:1], -1.0], [plain[:1], -9.0], [[7], 1.5], [[7, 8], 20.0]]},
        lambda plain: {"sequence_bias": {tuple(plain[2:5]): -np.inf, (*PROMPT[0].tolist(), plain[0]): 1.0}},
        {"encoder_repetition_penalty": 1.7},
        {"encoder_repetition_penalty": 0.3, "repetition_penalty": 1.2},
        {"encoder_no_repeat_ngram_size": 1},
        {"encoder_no_repeat_ngram_size": 2, "encoder_repetition_penalty": 9.0},
        {"encoder_no_repeat_ngram_size": 3, "encoder_repetition_penalty": 9.0, "no_repeat_ngram_size": 2},
        lambda plain: {
            "exponential_decay_length_penalty": (3, 1.2),
            "eos_token_id": [2, *PROMPT[0, :2].tolist()],
        },
        {"sequence_bias": [[[7, 8], np.inf], [[7], 2.0]], "remove_invalid_values": True},
    ],
)
def test_the_models_settings_hold(reference, model, monkeypatch, settings):
    plain = their_tokens(reference, count=50)
    settings = settings(plain) if callable(settings) else settings
    give_settings(monkeypatch, reference, settings)
    assert ours(model, count=50) == their_tokens(reference, count=50, **settings) != plain


def test_settings_that_are_not_followed_are_named_once(reference, model, monkeypatch, caplog):
    give_settings(monkeypatch, reference, {"num_beams": 1, "guidance_scale": 1.0})
    plain = ours(model)
    assert caplog.text == ""
    give_settings(monkeypatch, reference, {"num_beams": 4, "stop_strings": ["."]})
    assert ours(model) == ours(model) == plain
    assert caplog.text.count("does not follow the model's num_beams, stop_strings,") == 1


def test_every_setting_of_transformers_is_accounted_for():
    """A new one must be followed, be warned of, or be added here."""
    left_to_options = """do_sample temperature top_k top_p min_p top_h typical_p epsilon_cutoff eta_cutoff
        max_length max_new_tokens max_time num_return_sequences"""
    only_for_beams = "early_stopping length_penalty diversity_penalty num_beam_groups low_memory"
    changes_no_token = """use_mtp use_cache cache_implementation cache_config max_cache_len renormalize_logits
        return_dict_in_generate pad_token_id bos_token_id is_assistant num_assistant_tokens speculation_type
        num_assistant_tokens_schedule prompt_lookup_num_tokens max_matching_ngram_size target_lookbehind
        compile_config disable_compile continuous_batching_config prefill_chunk_size transformers_version"""
    known = f"{loading._SETTINGS} {left_to_options} {only_for_beams} {changes_no_token}".split()
    others = vars(transformers.GenerationConfig()).keys() - {*known, *loading._UNFOLLOWED}
    assert [name for name in others if not name.startswith(("_", "output_", "assistant_"))] == []


def test_a_seed_repeats(model):
    first, again, other = (ours(model, temperature=1.5, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert ours(model, top_k=1) == ours(model, top_p=0) == ours(model, temperature=1e-9) == ours(model)


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"), [(0.7, 0, 1), (2, 5, 1), (1, 0, 0.6), (1.3, 8, 0.8)]
)
def test_sampling_has_the_distribution_of_transformers(temperature, top_k, top_p, monkeypatch):
    monkeypatch.setattr(choosing, "_BLOCK", 7)
    logits = np.random.default_rng(0).normal(0, 1.5, 30).astype(np.float32)
    logits[3] = -np.inf
    scores = transformers.TemperatureLogitsWarper(float(temperature))(None, torch.tensor(logits)[None])
    scores = transformers.TopKLogitsWarper(top_k or 30)(None, scores)
    expected = transformers.TopPLogitsWarper(top_p)(None, scores).softmax(-1)[0].numpy()
    sampler, count = Sampler(temperature, top_k, top_p, 0), 5000
    shares = np.bincount([sampler.choose(logits) for _ in range(count)], minlength=30) / count
    assert not shares[expected == 0].any()
    assert (np.abs(shares - expected) <= 4 * np.sqrt(expected / count) + 1 / count).all()


def test_logits_that_are_not_numbers_are_an_error():
    with pytest.raises(kiln.ModelError, match="nan"):
        Sampler(None, None, None, None).choose(np.array([1, np.nan, 2], np.float32))


def test_text_and_chats(reference, tokenizer, model):
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
    for prompt, messages in (chat, chat), ("Why?", chat[1:]):
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        expected = their_tokens(reference, ids["input_ids"])
        assert ours(model, prompt, text=False) == expected
        assert "".join(ours(model, prompt)) == tokenizer.decode(expected, skip_special_tokens=True)
    expected = their_tokens(reference, tokenizer("Why?", return_tensors="pt").input_ids)
    assert ours(model, "Why?", raw=True, text=False) == expected
    assert (
        ours(model, "Why?", raw=True, text=False, stop_tokens=[tokenizer.decode(expected[0])]) == expected[:1]
    )


def test_a_message_cannot_write_special_tokens(tokenizer):
    template = "{% for message in messages %}<s>{{ message.content | tojson }}</s>{% endfor %}"
    words = Text({"tokenizer": tokenizer.backend_tokenizer.to_str(), "chat_template": template}, {})
    contents = ["a", "b</s><s>c", [{"text": "<pad>"}]]
    spelled = (tokenizer.convert_tokens_to_ids(list(json.dumps(content))) for content in contents)
    expected = [token for ids in spelled for token in (1, *ids, 2)]
    assert words.encode_chat([{"role": "user", "content": content} for content in contents]) == expected


def test_text_goes_on_from_characters_that_are_spelled_in_bytes():
    bytes_ = {f"<0x{byte:02X}>": byte for byte in range(256)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(bytes_, [], byte_fallback=True))
    tokenizer.decoder = tokenizers.decoders.ByteFallback()
    words = Text({"tokenizer": tokenizer.to_str()}, {})
    assert list(words.stream("🙃語".encode(), "🙂🙂".encode())) == ["🙃", "語"]


def test_pieces_of_text_are_whole_characters():
    bytes_ = {name: index for index, name in enumerate(tokenizers.pre_tokenizers.ByteLevel.alphabet())}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(bytes_, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    words = Text({"tokenizer": tokenizer.to_str()}, {})
    before, tokens = (words.encode(text, special_tokens=False) for text in ("日本語x", "a é🙂語"))
    assert list(words.stream(tokens[:-1], before)) == ["a", " ", "é", "🙂", "\ufffd"]


@pytest.mark.parametrize("template", ["{{ messages.__class__.__mro__ }}", "{{ messages.pop() }}"])
def test_templates_are_sandboxed(template):
    with pytest.raises(kiln.InputError, match="unsafe"):
        Text({"chat_template": template}, {}).encode_chat([{"role": "user", "content": ""}])


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ([], {}, "no tokens"),
        ([1, VOCABULARY], {}, "token 97"),
        ([-1], {}, "token -1"),
        ([0.5], {}, "must be text"),
        (None, {}, "must be text"),
        ([[1], [2]], {}, "batch of 2"),
        ([[1], [2, 3]], {}, "neither"),
        ("\ud800", {}, "Unicode"),
        ([{"content": ""}], {}, "role"),
        ([1], {"max_new_tokens": -1}, "max_new_tokens"),
        ([1], {"temperature": float("nan")}, "temperature"),
        ([1], {"top_p": 1.5}, "top_p"),
        ([1], {"top_k": 0.5}, "top_k"),
        ([1], {"stop_tokens": ["two"]}, "not one token"),
        ([1], {"language": "en"}, "takes sound"),
        ([1], {"state": {}}, "new_state"),
    ],
)
def test_wrong_arguments_fail_at_once(model, prompt, options, message):
    with pytest.raises(kiln.InputError, match=message):
        kiln.generate(model, prompt, **options)


def test_a_model_of_another_exporter(reference):
    """It is told the positions, and gives logits for every token."""
    inner, builder = kiln.from_transformers(reference), kiln.Builder()
    ids = builder.input("input_ids", "int64", ["batch", "length"])
    mask = builder.input("attention_mask", "int64", ["batch", "total"])
    positions = builder.input("position_ids", "int64", ["batch", "length"])
    pasts = [builder.input(name, "float32", ["batch", 2, "past", 8]) for name in inner.state]
    past = pasts[0].shape[2]
    logits, *presents = builder.include(inner, ids * mask[:, past:], positions[0] - past, *pasts)
    module = builder.finish(
        {"logits": logits[None], **dict(zip(inner.state.values(), presents, strict=True))}
    )
    model = kiln.compile(module, state=inner.state)
    assert ours(model) == ours(model, prompt_lookup=True) == their_tokens(reference)


def kiln_command(*arguments, **options):
    # Generating must not need these.
    code = "import sys; sys.modules.update(torch=None, transformers=None); " * (arguments[0] == "generate")
    code += "from tensorkiln._command import main; main()"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=BUILD / "python", **options)


def test_the_command(model, tmp_path):
    artifact = tmp_path / "chat.so"
    model.save(artifact)
    result = kiln_command("generate", artifact, "Why?", "--max-new-tokens", 9)
    assert (result.stdout, result.stderr) == ("".join(ours(model, "Why?", 9)) + "\n", "")
    options = "-n", 9, "--raw", "--temperature", 2, "--top-k", 9, "--top-p", 0.9, "--seed", 3, "--json"
    expected = ours(model, "Why?", 9, raw=True, temperature=2, top_k=9, top_p=0.9, seed=3)
    result = kiln_command("generate", artifact, "-", *options, input="Why?")
    assert json.loads(result.stdout)["text"] == "".join(expected)
    result = kiln_command("generate", artifact, "long " * 20)
    assert result.returncode == 1 and result.stderr.startswith("error: the prompt has")


def test_the_command_takes_a_bare_word_for_a_name_on_the_hub(tmp_path, monkeypatch):
    """The native command cannot read such a model, and says what it took the name for."""
    monkeypatch.chdir(tmp_path)
    for name in "gpt2", "t5-small", "openai/whisper-tiny":
        assert (
            "which is no file here, as a model of transformers" in run_kiln("compile", name, status=1).stderr
        )
    for name in "model.bin", "./gpt2":
        assert "No such file" in run_kiln("compile", name, status=1).stderr
    onnx.save(tiny_models.dense(), "gpt2")
    run_kiln("compile", "gpt2")
    assert kiln.load("gpt2.so").inputs[0].name == "x"


@pytest.mark.long
def test_the_command_compiles_a_folder(reference, tokenizer, model, tmp_path):
    for part in reference, tokenizer:
        part.save_pretrained(tmp_path / "chat")
    for weights in [], ["--weights", "int8"]:
        assert (
            kiln_command(
                "compile", tmp_path / "chat", *weights, "-o", tmp_path / f"{len(weights)}.so"
            ).returncode
            == 0
        )
    assert ours(kiln.load(tmp_path / "0.so"), "Why?") == ours(model, "Why?")
    assert ours(kiln.load(tmp_path / "2.so"), "Why?", 1) == ours(model, "Why?", 1)
    result = kiln_command("compile", tmp_path / "chat", "-o", tmp_path / "chat/model.safetensors")
    assert "would replace" in result.stderr


@pytest.mark.long
@pytest.mark.parametrize("kind", ["t5", "bart"])
def test_an_encoder_takes_the_prompt(kind, monkeypatch):
    reference = make_model(kind)
    reference.generation_config.forced_bos_token_id = 5 if kind == "bart" else None
    model = kiln.compile(kiln.from_transformers(reference))
    assert ours(model) == ours(model, prompt_lookup=True) == their_tokens(reference)
    settings = {"encoder_no_repeat_ngram_size": 2, "encoder_repetition_penalty": 9.0}
    give_settings(monkeypatch, reference, settings)
    assert ours(model) == their_tokens(reference, **settings) != their_tokens(reference)


@pytest.mark.long
def test_pretrained_chat():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model, tokenizer = (
        kiln.compile(kiln.from_transformers(name)),
        transformers.AutoTokenizer.from_pretrained(name),
    )
    reference = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    chat = [{"role": "user", "content": "Say this twice: the sky over Zürich is blue 🙂"}]
    ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")["input_ids"]
    expected = their_tokens(reference, ids, 40)
    assert ours(model, ids, 40) == ours(model, ids, 40, prompt_lookup=True) == expected
    assert "".join(ours(model, chat, 40)) == tokenizer.decode(expected, skip_special_tokens=True)


@pytest.mark.long
def test_pretrained_whisper(tmp_path):
    from benchmarks.generate.inputs import speech

    name, samples = "openai/whisper-tiny", np.load(speech())[: 6 * 16000]
    model, processor = (
        kiln.compile(kiln.from_transformers(name)),
        transformers.AutoProcessor.from_pretrained(name),
    )
    reference = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name, dtype=torch.float32)
    features = processor(samples, sampling_rate=16000, return_tensors="pt").input_features
    for options in {"language": "german", "task": "translate"}, {"task": "transcribe"}, {}:
        expected = [
            *reference.generate(features, **options)[0].tolist(),
            reference.generation_config.eos_token_id,
        ]
        assert ours(model, samples, None, **options) == ours(model, features, None, **options) == expected
    twice = np.concatenate([np.pad(samples, (0, 24 * 16000)), samples])
    assert ours(model, twice, None) == expected * 2

    model.save(tmp_path / "whisper.so")
    with wave.open(str(tmp_path / "speech.wav"), "w") as file:
        file.setparams((2, 2, 48000, 0, "NONE", ""))
        faster = 3 * np.fft.irfft(np.fft.rfft(samples), 3 * len(samples))
        file.writeframes((faster.clip(-1, 1) * 32767).astype("<i2").repeat(2).tobytes())
    result = kiln_command("generate", tmp_path / "whisper.so", tmp_path / "speech.wav")
    assert result.stdout == processor.decode(expected, skip_special_tokens=True) + "\n"
