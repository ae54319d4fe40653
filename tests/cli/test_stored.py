"""What earlier versions wrote still opens. The files in stored/ must never be made again."""

import json
import shutil
from pathlib import Path

import pytest
from tools import SIMULATED, assay, edit_json, refused, result

STORED = Path(__file__).parent / "stored"


def test_a_run_of_version_1():
    base = result("kld", STORED / "v1.run", STORED / "v1.run")["base"]
    assert base["ppl"] == pytest.approx(20991.67250754133, rel=1e-9)
    assert base["remade_gap"] == 0


def test_an_operation_of_version_2(tmp_path):
    job = ("selftest", "--replay", STORED / "v2.op")
    assert result(*job, program=SIMULATED)["passed"] == 1
    assert result(*job, program=SIMULATED, env={"ASSAY_FAULT": "window"}, status=1)["failed"] == 1

    content = bytearray((STORED / "v2.op").read_bytes())
    content[8] = 1
    (tmp_path / "v1.op").write_bytes(content)
    refused(
        "version 1, but this assay reads version 2", *job[:2], tmp_path / "v1.op", program=SIMULATED
    )


@pytest.mark.parametrize(
    ("command", "figures"),
    [
        ("ppl", ["133588.3161", "114160.2002"]),
        ("check", ["118735.6423", "1.59e-06"]),
        ("run", ["0.083903", "0.083966"]),
        ("kld", ["0.083903", "0.104550", "0.259729"]),  # of two shards, as a whole run gave them
    ],
)
def test_a_result_of_schema_1(tmp_path, command, figures):
    reports = [tmp_path / "report.md", tmp_path / "report.html"]
    assay("report", *STORED.glob(f"v1-{command}*.json"), "-o", reports[0], "-o", reports[1])
    assert [f for report in reports for f in figures if f not in report.read_text()] == []


def test_a_later_schema_is_refused(tmp_path):
    later = shutil.copy(STORED / "v1-ppl.json", tmp_path / "later.json")
    edit_json(later, schema=json.loads(later.read_text())["schema"] + 1)
    refused("its schema is 2, but this assay reads schema 1", "report", later)
