"""Installs packages of conda-forge into a folder, so that making wheels needs no conda.

    environment.py FOLDER SPECIFICATION...

The licences of each package go to FOLDER/licenses/NAME. A folder that has these packages is left alone.
"""

import asyncio
import pathlib
import shutil
import sys

import rattler

# Only the headers of these are read. The libraries are gigabytes, and the user's own are loaded.
LEFT_OUT = {"cuda-nvrtc", "libcublas", "libcudnn"}


async def install(folder: pathlib.Path, specifications: list[str]) -> None:
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specifications, virtual_packages=machine)
    wanted = [record for record in records if record.name.normalized not in LEFT_OUT]
    await rattler.install(wanted, folder, show_progress=False)


def collect_licences(folder: pathlib.Path) -> None:
    shutil.rmtree(folder / "licenses", ignore_errors=True)
    for path in (folder / "conda-meta").glob("*.json"):
        record = rattler.PrefixRecord.from_path(path)
        licences = pathlib.Path(record.extracted_package_dir or "", "info", "licenses")
        if licences.is_dir():
            shutil.copytree(licences, folder / "licenses" / record.name.normalized)


def main(folder: pathlib.Path, specifications: list[str]) -> None:
    stamp, wanted = folder / "installed.txt", "\n".join(specifications)
    if stamp.is_file() and stamp.read_text() == wanted:
        return
    asyncio.run(install(folder, specifications))
    collect_licences(folder)
    stamp.write_text(wanted)


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]).resolve(), sys.argv[2:])
