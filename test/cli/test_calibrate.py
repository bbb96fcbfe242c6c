import json
import os
import re
import subprocess
from pathlib import Path

import pytest

SOFTMAX = "--entry=softmax X=600x900 --target=sm_80"


@pytest.fixture
def tensorc(root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("calibration").symlink_to(root / "calibration")

    def run(line, status=0, **environment):
        command = [root / "build/bin/tensorc", *line.split()]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, env={**os.environ, **environment})
        assert done.returncode == status, done.stderr
        return done

    return run


def test_the_manual_shows_the_fit_of_the_recording(tensorc, root):
    done = tensorc("calibrate fit calibration/h100.jsonl")
    assert done.stderr in (root / "docs/calibration.md").read_text()
    assert json.loads(done.stdout) == pytest.approx(json.loads(Path("calibration/sm_90.json").read_text()), rel=0.15)
    before, after = map(float, re.findall(r"err by ([\d.]+)%", done.stderr))
    assert after < before


def test_a_slower_gpu_gets_a_slower_table(tensorc):
    header, *lines = Path("calibration/h100.jsonl").read_text().splitlines()
    slower = [json.dumps([job, time + 6, *kernels]) for job, time, *kernels in map(json.loads, lines[::4])]
    Path("slow.jsonl").write_text("\r\n".join([header, *slower, ""]), encoding="utf-8-sig")
    Path("slow.json").write_text(tensorc("calibrate fit slow.jsonl").stdout, encoding="utf-16")

    def estimate(**environment):
        schedule = tensorc(f"explain calibration/programs.tc {SOFTMAX} --stage=schedule", **environment).stdout
        return sum(map(float, re.findall(r"estimated ([\d.]+) us", schedule)))

    assert estimate() + 3 < estimate(TC_COST_TABLE="slow.json") < estimate() + 8


def test_a_recording_has_the_jobs_that_work(tensorc):
    Path("jobs").mkdir()
    Path("jobs/p.tc").write_text("def f(float(M,N) X) -> (Y) { Y(m) +=! X(m,n) }")
    Path("jobs/list.txt").write_text("p.tc X=8x40\np.tc X=8\np.tc X=3x300\n")
    record = "calibrate record jobs/list.txt --device=emulator --candidates=3"
    assert "list.txt:2: error" in tensorc(f"{record} --out=times.jsonl", status=1).stderr
    header, *timings = map(json.loads, Path("times.jsonl").read_text().splitlines())
    assert {job for job, *_ in timings} == {1, 3}
    assert all(time > 0 and len(kernel) == len(header["demand"]) for _, time, kernel, *_ in timings)
    assert (
        json.loads(tensorc("calibrate fit times.jsonl").stdout).keys()
        == json.loads(Path("calibration/sm_90.json").read_text()).keys()
    )
    assert "jobs/p.tc" in tensorc(f"{record} --out=jobs/p.tc", status=1).stderr
    assert Path("jobs/p.tc").read_text().startswith("def")


def test_every_job_compiles(tensorc):
    jobs = [line for line in Path("calibration/jobs.txt").read_text().splitlines() if not line.startswith("#")]
    for job in {line.split()[1]: line for line in jobs}.values():
        assert "mapper" in tensorc(f"explain calibration/{job} --target=sm_80 --stage=schedule").stdout


@pytest.mark.parametrize(
    "change, words",
    [
        (lambda text: text[: text.index("\n") + 1], "has no timings"),
        (lambda text: text[: text.index("\n") + 30], "bad.jsonl:2"),
        (lambda text: text.replace('"waiting"', '"idling"'), "no demand 'idling'"),
        (lambda text: re.sub(r'"processors":\d+', '"processors":0', text), "bad.jsonl:1"),
        (lambda text: "time\tjob\n", "is no recording"),
    ],
)
def test_a_bad_recording_is_refused(tensorc, change, words):
    Path("bad.jsonl").write_text(change(Path("calibration/h100.jsonl").read_text()))
    assert words in tensorc("calibrate fit bad.jsonl", status=1).stderr


@pytest.mark.parametrize("text, words", [("{}", "launch_microseconds"), ("[1", "not a JSON object"), (None, "cannot")])
def test_a_bad_table_is_refused(tensorc, text, words):
    if text:
        Path("bad.json").write_text(text)
    message = tensorc(f"explain calibration/programs.tc {SOFTMAX}", status=1, TC_COST_TABLE="bad.json").stderr
    assert words in message and "bad.json" in message
