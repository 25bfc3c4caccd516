"""Target tags: the names of products that stand for whole targets."""

from __future__ import annotations

from typing import Any

# By compute capability, and then by the start of the name.
_NVIDIA = {
    "90a": {"nvidia-": "h100"},
    "89": {"geforce-rtx-": "4070-ti 4090"},
    "87": {"jetson-": "orin-nano agx-orin-32gb agx-orin-64gb"},
    "86": {
        "nvidia-": "a2 a10 a10g a16 a40",
        "rtx-": "a6000",
        "geforce-rtx-": "3060 3070 3070-ti 3080 3080-ti 3090 3090-ti",
    },
    "80": {"nvidia-": "a30 a100"},
    "75": {
        "nvidia-": "t4 titan-rtx",
        "quadro-rtx-": "4000 5000 6000 8000",
        "geforce-rtx-": "2060 2070 2080 2080-ti",
        "": "rtx-3000 rtx-4000 rtx-5000 t1000 t2000",
    },
    "72": {"jetson-": "agx-xavier"},
    "70": {"nvidia-": "v100 titan-v", "quadro-": "gv100"},
    "62": {"jetson-": "tx2"},
    "61": {
        "tesla-": "p4 p40",
        "nvidia-": "titan-x titan-xp",
        "quadro-p": "400 500 600 620 1000 2000 2200 3000 3200 4000 4200 5000 5200 6000",
        "geforce-gtx-": "1050 1060 1070 1070-ti 1080 1080-ti",
        "": "p520 p620",
    },
    "60": {"tesla-": "p100", "quadro-": "gp100"},
    "53": {"jetson-": "nano tx1", "tegra-": "x1"},
    "52": {
        "tesla-": "m40 m60",
        "quadro-m": "620 2000 2200 4000 5000 5500m 6000 6000-24gb",
        "geforce-": "910m",
        "geforce-gtx-": "950 960 965m 970 970m 980 980m 980-ti titan-x",
    },
    "50": {
        "nvidia-": "nvs-810",
        "quadro-k": "620 620m 1200 2200",
        "quadro-m": "500m 520 600m 1000m 1200 2000m 3000m 4000m 5000m",
        "geforce-": "830m 840m 930m 940m",
        "geforce-gtx-": "750 750-ti 850m 860m-sm-50 950m 960m",
    },
    "37": {"tesla-": "k80"},
    "35": {
        "tesla-": "k20 k40",
        "quadro-k": "510m 610m 5200 6000",
        "geforce-": "920m",
        "geforce-gt-": "640-gddr5 705 720 730",
        "geforce-gtx-": "780 780-ti titan titan-black titan-z",
    },
}
_AWS_C5 = {
    "skylake-avx512": "large xlarge 2xlarge 4xlarge 9xlarge 18xlarge",
    "cascadelake": "12xlarge 24xlarge",
}

TAGS: dict[str, dict[str, Any]] = {
    **{
        f"nvidia/{start}{end}": {"kind": "cuda", "arch": f"sm_{capability}"}
        for capability, families in _NVIDIA.items()
        for start, ends in families.items()
        for end in ends.split()
    },
    **{
        f"aws/cpu/c5.{size}": {"kind": "llvm", "mcpu": cpu}
        for cpu, sizes in _AWS_C5.items()
        for size in sizes.split()
    },
    "raspberry-pi/4b-aarch64": {"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mcpu": "cortex-a72"},
    **{f"apple/{name}": {"kind": "metal"} for name in ("m1-gpu", "m1-gpu-restricted", "m2-gpu")},
}
