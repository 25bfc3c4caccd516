"""Gets a float32 model that is ours to change, and what generating needs beside it."""

import copy
import json
import os
from typing import Any

import numpy as np
import torch
import transformers
from transformers.utils import cached_file

from .._support.errors import InputError, ModelError, warn

# What `generate` follows of a model's generation settings.
_SETTINGS = """
    bad_words_ids begin_suppress_tokens decoder_start_token_id encoder_no_repeat_ngram_size
    encoder_repetition_penalty eos_token_id exponential_decay_length_penalty forced_bos_token_id
    forced_decoder_ids forced_eos_token_id lang_to_id language min_length min_new_tokens no_repeat_ngram_size
    no_timestamps_token_id remove_invalid_values repetition_penalty sequence_bias suppress_tokens task
    task_to_id
"""
# The others that change which tokens transformers finds likeliest, with the value at which they do not.
_UNFOLLOWED: dict[str, object] = {
    "constraints": [],
    "dola_layers": None,
    "force_words_ids": [],
    "guidance_scale": 1,
    "no_speech_threshold": None,
    "num_beams": 1,
    "penalty_alpha": 0,
    "return_timestamps": False,
    "stop_strings": [],
    "token_healing": False,
    "watermarking_config": None,
}
_LIMITS = "max_target_positions", "max_position_embeddings", "max_seq_len"


def load_model(source: object) -> Any:
    if isinstance(source, transformers.PreTrainedModel):
        if not source.can_generate():
            raise InputError(
                f"{type(source).__name__} gives no logits of a next token\n"
                "  hint: load it with AutoModelForCausalLM, or import it with from_torch"
            )
        return copy.deepcopy(source).to("cpu", torch.float32).eval()
    if not isinstance(source, str | os.PathLike):
        kinds = "the name of a model on the hub, a folder or a model of transformers"
        raise InputError(f"from_transformers takes {kinds}, not {type(source).__name__}")
    name = os.fspath(source)
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        options = {"dtype": torch.float32, "attn_implementation": "eager", "trust_remote_code": False}
        model, report = _class_for(config).from_pretrained(name, output_loading_info=True, **options)
    except Exception as error:  # The hub, the files' readers and each model have errors of their own.
        remark = "" if os.path.exists(name) else ", which is no file here, from the hub"
        raise ModelError(f'transformers cannot load "{name}"{remark}: {error}') from error
    if missing := sorted(report["missing_keys"]):
        raise ModelError(
            f'"{name}" lacks {len(missing)} weights of a {type(model).__name__}, such as {missing[0]}'
        )
    return model.eval()


def _class_for(config: Any) -> Any:
    if not config.is_encoder_decoder:
        return transformers.AutoModelForCausalLM
    if type(config) in transformers.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING:
        return transformers.AutoModelForSpeechSeq2Seq
    return transformers.AutoModelForSeq2SeqLM


def settle_limit(model: Any) -> int | None:
    """The most tokens that the decoder takes, if anything limits them.

    Some rotary embeddings change their frequencies at a length, which outdates every key that is held. That
    length is then the limit, and they are told to leave the frequencies alone.
    """
    config = model.config.get_text_config(decoder=True)
    limits = [getattr(config, name) for name in _LIMITS if getattr(config, name, None)][:1]
    for module in model.modules():
        kinds = getattr(module, "rope_type", None)
        if isinstance(kinds, str):
            module.rope_type = _fixed_rope(module, kinds, None, limits)
        elif isinstance(kinds, dict):
            for layer_type, kind in kinds.items():
                kinds[layer_type] = _fixed_rope(module, kind, layer_type, limits)
    return min(limits, default=None)


def _fixed_rope(module: Any, kind: str, layer_type: str | None, limits: list[int]) -> str:
    if kind != "longrope" and "dynamic" not in kind:
        return kind
    parameters, prefix = module.config.rope_parameters, ""
    if layer_type is not None:
        parameters, prefix = parameters[layer_type], f"{layer_type}_"
    if kind == "longrope":
        limits.append(parameters["original_max_position_embeddings"])
    # A loaded model still has the frequencies of its last run, which may have been a long one.
    setattr(module, f"{prefix}inv_freq", getattr(module, f"{prefix}original_inv_freq").clone())
    return "default"


def describe(model: Any, tokenizer: Any, limit: int | None) -> dict[str, str]:
    """The module's metadata."""
    settings = _settings_of(model.generation_config)
    settings["max_length"] = limit
    if model.config.is_encoder_decoder and settings["decoder_start_token_id"] is None:
        settings["decoder_start_token_id"] = model.generation_config.bos_token_id
    metadata = {}
    tokenizer = _find_tokenizer(model.name_or_path) if tokenizer is None else _given_tokenizer(tokenizer)
    if tokenizer is not None:
        metadata["tokenizer"] = tokenizer.backend_tokenizer.to_str()
        settings["special_tokens"] = tokenizer.special_tokens_map
        template = tokenizer.chat_template
        if template := template.get("default") if isinstance(template, dict) else template:
            metadata["chat_template"] = template
    if model.config.model_type == "whisper":
        settings["language_codes"] = transformers.models.whisper.tokenization_whisper.TO_LANGUAGE_CODE
        settings["spectrogram"] = _describe_spectrogram(model)
    metadata["generation"] = json.dumps(
        {name: value for name, value in settings.items() if value is not None}
    )
    return metadata


def _settings_of(config: Any) -> dict[str, Any]:
    settings = {name: getattr(config, name, None) for name in _SETTINGS.split()}
    if biases := settings["sequence_bias"]:
        # A dictionary, or a list of pairs of which the last for a sequence counts.
        pairs = biases.items() if isinstance(biases, dict) else biases
        settings["sequence_bias"] = list({tuple(map(int, ids)): float(bias) for ids, bias in pairs}.items())
    settings["unfollowed"] = [
        name for name, idle in _UNFOLLOWED.items() if getattr(config, name, None) not in (None, idle)
    ] or None
    return settings


def _given_tokenizer(tokenizer: Any) -> Any:
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise InputError(
            f"tokenizer must be a fast tokenizer of transformers, not {type(tokenizer).__name__}"
        )
    return tokenizer


def _has_file(name: str, file: str) -> bool:
    try:
        return bool(name and cached_file(name, file))
    except (OSError, ValueError):
        return False


def _find_tokenizer(name: str) -> Any:
    # Without its files, transformers would make up an empty one.
    if not any(_has_file(name, file) for file in ("tokenizer.json", "tokenizer_config.json", "vocab.json")):
        return None
    try:
        return _given_tokenizer(transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False))
    except Exception as error:  # The model is of use without it.
        warn(f'the tokenizer of "{name}" is left out, so the model takes token ids but no text: {error}')
        return None


def _describe_spectrogram(model: Any) -> dict[str, Any]:
    kind = transformers.WhisperFeatureExtractor
    if _has_file(model.name_or_path, "preprocessor_config.json"):
        extractor = kind.from_pretrained(model.name_or_path)
    else:
        extractor = kind(feature_size=model.config.num_mel_bins)
    # Each filter is its first frequency, and its weights from there on.
    filters = [
        (int((weights != 0).argmax()), np.trim_zeros(weights).tolist()) for weights in extractor.mel_filters.T
    ]
    return {
        "rate": extractor.sampling_rate,
        "window": extractor.n_fft,
        "hop": extractor.hop_length,
        "filters": filters,
    }
