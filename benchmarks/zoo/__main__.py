"""Prints the path of each model's ONNX file, making it if needed."""

import argparse

from . import CATALOG, Variant, fetch
from .variant import EXPORTERS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.zoo", description=__doc__)
    parser.add_argument("names", nargs="+", choices=sorted(CATALOG), metavar="NAME", help="%(choices)s")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--tokens", type=int, default=128, help="sequence length")
    parser.add_argument("--symbolic", action="store_true", help="name the batch and sequence dimensions")
    parser.add_argument("--small", action="store_true", help="a narrow, shallow configuration")
    parser.add_argument("--exporter", choices=EXPORTERS, default=EXPORTERS[0])
    parser.add_argument("--unfolded", dest="folded", action="store_false", help="keep batch normalisation")
    options = vars(parser.parse_args())
    for name in options.pop("names"):
        try:
            print(fetch(Variant(name, **options)), flush=True)
        except ValueError as error:
            parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
