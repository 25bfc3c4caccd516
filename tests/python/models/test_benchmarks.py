"""The arithmetic and the drawing of the benchmark's report, on made-up timings."""

from xml.etree import ElementTree

import pytest

from benchmarks import chart, latency

MILLISECONDS = {
    "a<b": {"tensorkiln": 1.0, "onnxruntime": 8.0, "openvino": 9.0},
    "other": {"tensorkiln": 4.0, "onnxruntime": 3.0, "openvino": 2.0},
}


def test_the_table_compares_with_the_fastest_peer_on_each_model():
    results = [latency.Result(model, times, {"tensorkiln": 0}) for model, times in MILLISECONDS.items()]
    header, _, *rows = (
        [cell.strip() for cell in line.split("|")]
        for line in latency.table(results, "tensorkiln", ["onnxruntime", "openvino"]).splitlines()
    )
    column = header.index("fastest peer / TensorKiln")
    expected = {"a<b": "8.00", "other": "0.50", "geometric mean": "2.00", "minimum": "0.50"}
    assert {row[1]: row[column] for row in rows} == expected


def test_the_chart_has_bars_in_proportion_to_speed():
    svg = ElementTree.fromstring(chart.draw(chart.relative_speeds(MILLISECONDS)))
    assert {"a<b", "8.00", "0.50", "2.00", "OpenVINO"} <= {text.text for text in svg.findall("{*}text")}
    ours, peer = (float(bar.get("width")) for bar in svg.findall("{*}rect")[-9:-7])
    assert ours / peer == pytest.approx(8, rel=0.01)
