"""The command `tvmc`."""

from __future__ import annotations

import argparse
import re
import sys
import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np

import tensorkiln as kiln

from .._targets import Target
from .model import TVMCException, TVMCPackage, npz_path, refuse_to_overwrite
from .running import FILLERS, run

# As in TVM.
_FAILURE = 4
_TARGET_OPTION = re.compile(r"--target-(llvm|cuda|opencl|tensorrt)-([\w-]+)")
_IGNORED = "accepted, and without effect"


def main(arguments: Sequence[str] | None = None) -> int:
    remaining, target_options = _split_target_options(sys.argv[1:] if arguments is None else arguments)
    options = _parser().parse_args(remaining)
    options.target_options = target_options
    try:
        options.action(options)
    except (kiln.Error, OSError, ValueError, AttributeError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return _FAILURE
    return 0


def _split_target_options(arguments: Sequence[str]) -> tuple[list[str], dict[str, dict[str, Any]]]:
    """Takes out those like --target-llvm-mcpu, which exist for every option of every kind."""
    remaining, options, words = [], dict[str, dict[str, Any]](), iter(arguments)
    for word in words:
        flag, equals, value = word.partition("=")
        if match := _TARGET_OPTION.fullmatch(flag):
            kind, key = match.groups()
            options.setdefault(kind, {}).update(
                Target(f"{kind} -{key}={value if equals else next(words, '')}").attrs
            )
        else:
            remaining.append(word)
    return remaining, options


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tvmc", description="TVM's command, on TensorKiln.")
    parser.add_argument("-v", "--verbose", action="count", help=_IGNORED)
    parser.add_argument("--version", action="version", version=f"TensorKiln {kiln.__version__}")
    commands = parser.add_subparsers(required=True, metavar="{compile,run,tune}")
    _add_compile(commands.add_parser("compile", help="compile a model to a package"))
    _add_run(commands.add_parser("run", help="run a package"))
    _add_tune(commands.add_parser("tune", help="write tuning records for a model"))
    return parser


def _add_model(parser: argparse.ArgumentParser, *ignored: str) -> None:
    parser.add_argument("FILE")
    parser.add_argument("--target", required=True, help='such as "llvm -mcpu=skylake" or "cublas, cuda"')
    parser.add_argument("--model-format", choices=["onnx", "pytorch"])
    parser.add_argument(
        "--input-shapes", type=_parse_shapes, help='such as "data:[1,3,224,224] mask:[1,128]"'
    )
    parser.add_argument("--tuning-records", metavar="PATH")
    parser.add_argument("--mixed-precision", action="store_true")
    parser.add_argument("--mixed-precision-calculation-type", choices=["float16", "bfloat16", "float32"])
    for flag in "--desired-layout", "--desired-layout-ops", "--mixed-precision-ops":
        parser.add_argument(flag, nargs="+", help=_IGNORED)
    for flag in ("--mixed-precision-acc-type", "--target-host", *ignored):
        parser.add_argument(flag, help=_IGNORED)
    parser.add_argument("-v", "--verbose", action="count", help=_IGNORED)


def _add_compile(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action=_compile)
    _add_model(parser, "--cross-compiler", "--cross-compiler-options", "--module-name")
    parser.add_argument("-o", "--output", default="module.tar")
    parser.add_argument("-f", "--output-format", choices=["so"])
    parser.add_argument("-O", "--opt-level", type=int, choices=range(4), default=3)
    parser.add_argument("--executor", choices=["graph", "aot"], help=_IGNORED)
    parser.add_argument("--runtime", choices=["cpp"], help=_IGNORED)
    parser.add_argument("--pass-config", action="append", metavar="KEY=VALUE")
    for flag in "--disabled-pass", "--print-ir-before", "--print-ir-after":
        parser.add_argument(flag, metavar="A,B")
    parser.add_argument("--print-pass-times", action="store_true")
    parser.add_argument("--dump-code", metavar="relay")
    parser.add_argument("--dump-offloads", default="", metavar="PATH", help='"-" prints them')


def _add_run(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action=_run)
    parser.add_argument("PACKAGE")
    parser.add_argument("--device", choices=["cpu", "cuda", "cl"], default="cpu")
    parser.add_argument("-i", "--inputs", metavar="NPZ")
    parser.add_argument("-o", "--outputs", metavar="NPZ")
    parser.add_argument("--fill-mode", choices=list(FILLERS), default="random")
    parser.add_argument("--print-top", type=int, metavar="N")
    for flag in "--print-time", "--profile", "--end-to-end":
        parser.add_argument(flag, action="store_true")
    for flag in "--repeat", "--number":
        parser.add_argument(flag, type=int, default=1)
    _add_rpc(parser)


def _add_tune(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action=_tune)
    _add_model(
        parser,
        "--tuner",
        "--early-stopping",
        "--number",
        "--repeat",
        "--timeout",
        "--parallel",
        "--min-repeat-ms",
    )
    parser.add_argument("-o", "--output", required=True)
    parser.add_argument("--trials", type=int, default=1000, help="each allows a quarter of a second")
    parser.add_argument("--enable-autoscheduler", action="store_true", help=_IGNORED)
    _add_rpc(parser)


def _add_rpc(parser: argparse.ArgumentParser) -> None:
    for flag in "--rpc-tracker", "--rpc-key":
        parser.add_argument(flag, help="refused, since there is no RPC")


def _parse_shapes(text: str) -> dict[str, list[int]]:
    entry = r"([^\s\[\]]+):\s*\[([\d,\s]*)\]"
    if not re.fullmatch(rf"\s*({entry}\s*)+", text):
        raise argparse.ArgumentTypeError('write it as in "data:[1,3,224,224] mask:[1,128]"')
    return {name: list(map(int, re.findall(r"\d+", sizes))) for name, sizes in re.findall(entry, text)}


def _compile(options: argparse.Namespace) -> None:
    from .compiling import compile, load

    compile(
        load(options.FILE, options.model_format, options.input_shapes),
        options.target,
        options.opt_level,
        tuning_records=options.tuning_records,
        package_path=options.output,
        dump_code=options.dump_code,
        dump_offloads=options.dump_offloads,
        print_pass_times=options.print_pass_times,
        print_ir_before=options.print_ir_before,
        print_ir_after=options.print_ir_after,
        disabled_pass=options.disabled_pass,
        pass_context_configs=options.pass_config,
        additional_target_options=options.target_options,
        mixed_precision=options.mixed_precision,
        mixed_precision_calculation_type=options.mixed_precision_calculation_type,
    )


def _tune(options: argparse.Namespace) -> None:
    from .compiling import load, tune

    tune(
        load(options.FILE, options.model_format, options.input_shapes),
        options.target,
        options.output,
        options.tuning_records,
        rpc_key=options.rpc_key,
        hostname=options.rpc_tracker,
        trials=options.trials,
        mixed_precision=options.mixed_precision,
        mixed_precision_calculation_type=options.mixed_precision_calculation_type,
        additional_target_options=options.target_options,
    )


def _run(options: argparse.Namespace) -> None:
    if options.outputs:
        refuse_to_overwrite(npz_path(options.outputs), [options.PACKAGE, options.inputs])
    result = run(
        TVMCPackage(options.PACKAGE),
        options.device,
        hostname=options.rpc_tracker,
        rpc_key=options.rpc_key,
        inputs=_read_inputs(options.inputs) if options.inputs else None,
        fill_mode=options.fill_mode,
        benchmark=options.print_time,
        repeat=options.repeat,
        number=options.number,
        profile=options.profile,
        end_to_end=options.end_to_end,
    )
    if options.print_time:
        print(result.format_times())
    if options.print_top:
        scores = result.get_output("output_0").reshape(-1)
        best = np.argsort(scores, kind="stable")[::-1][: options.print_top]
        print(np.array([best, scores[best]]))
    if options.outputs:
        result.save(options.outputs)


def _read_inputs(path: str) -> dict[str, Any]:
    if not zipfile.is_zipfile(path):
        raise TVMCException(f"Error loading inputs file: {path} is not an npz file")
    with np.load(path) as arrays:
        return dict(arrays)
