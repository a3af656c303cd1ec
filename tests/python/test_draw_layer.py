"""scripts/draw_layer.py, on figures whose ratios are plain."""

import json
import subprocess
import sys
from xml.etree import ElementTree

from support import ROOT


def cell(tokens, backward, floor_us, **us):
    layers = {name: {"us": us[name], "spread": 0.01, "kept_mib": us[name] / 10} for name in us}
    work = {"shape": "s", "tokens": tokens, "backward": backward}
    return {**work, "floor_us": floor_us, "layers": layers}


def draw(folder, cells, *flags):
    report = {"card": "H100", "flops_per_us": 8e8, "bytes_per_us": 3e6, "cells": cells}
    (folder / "in.json").write_text(json.dumps(report))
    command = [sys.executable, ROOT / "scripts/draw_layer.py", "in.json", "-o", "out.svg", *flags]
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")


def test_the_page_gets_ratios_and_names_the_peer_that_is_ahead(tmp_path):
    begin, end = "<!-- draw_layer.py writes from here -->\n", "<!-- to here -->\n"
    (tmp_path / "page.md").write_text(f"before\n{begin}old\n{end}after\n")
    cells = [cell(1, False, 10, engine=25, peer=20), cell(64, True, 200, engine=300)]
    tables = draw(tmp_path, cells, "--page", "page.md").stdout
    assert "| s | 1 | 10.0 | 25.0 | 2.50 | **2.00** |\n" in tables
    assert "| s | 64 with backward | 200 | 300 | **1.50** |  |\n" in tables
    assert "| s | 1 | peer | 25.0% | 1.0% |\n" in tables
    assert tables.endswith("| engine | 30 |\n")
    assert (tmp_path / "page.md").read_text("utf-8") == f"before\n{begin}\n{tables}\n{end}after\n"


def test_a_bar_is_as_high_as_its_layer_is_fast(tmp_path):
    draw(tmp_path, [cell(1, False, 10, engine=10, peer=20)])
    ours, theirs = ElementTree.parse(tmp_path / "out.svg").findall("{*}rect")[-2:]
    assert float(ours.get("height")) == 2 * float(theirs.get("height"))


def test_a_report_without_the_engine_is_refused(tmp_path):
    result = draw(tmp_path, [cell(1, False, 10, peer=20)])
    assert result.returncode == 1
    assert "the engine's times are missing" in result.stderr


def test_the_engine_comes_first_in_any_order(tmp_path):
    tables = draw(tmp_path, [cell(1, False, 10, a_peer=20, engine=10)]).stdout
    assert "| engine | a_peer |\n" in tables


def test_a_page_without_its_marks_costs_no_picture(tmp_path):
    (tmp_path / "page.md").write_text("no marks\n")
    (tmp_path / "out.svg").write_text("earlier")
    assert draw(tmp_path, [cell(1, False, 10, engine=10)], "--page", "page.md").returncode == 1
    assert (tmp_path / "out.svg").read_text() == "earlier"
