"""The manual's code, page by page and block by block, in an empty folder that has `examples` and `calibration`.

A block whose first line is a comment with a file's name becomes that file. A block right after a line
`<!-- not run: why -->` is left out. Searches are cut to a second.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(<!-- not run: .*? -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

# What the C++ fragments take for granted. Each becomes the body of `main`.
CPP = """
#include <tc/core/compilation_cache.h>
#include <tc/tc.h>

const char* source = "def matmul(float(M,K) A, float(K,N) B) -> (C) { C(m,n) +=! A(m,k) * B(k,n) }";
constexpr int n = 64;
alignas(16) float values[3][n * n];
std::int64_t shape[] = {n, n};
DLTensor matrix(int i) { return {values[i], {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape}; }
DLTensor a = matrix(0), b = matrix(1), c = matrix(2);
std::vector<const DLTensor*> inputs{&a, &b}, outputs{&c};
void* stream = nullptr;
"""


def blocks_of(page):
    return [
        (language, re.sub(r"(seconds(?:=|\(| = ))\d+", r"\g<1>1", text))
        for skipped, language, text in BLOCK.findall(page.read_text())
        if not skipped and (language or file_named_by(text))
    ]


def file_named_by(text):
    found = re.match(r"(?:#|//) (\w+\.(?:tc|c|txt))\b", text)
    return found and found[1]


def shell(commands):
    done = subprocess.run(["bash", "-euo", "pipefail", "-c", commands], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, commands + done.stdout + done.stderr


def run_cpp(fragment):
    Path("main.cc").write_text(f"{CPP}int main() {{\n{re.sub(r'#include .*', '', fragment)}}}\n")
    shell(
        f"cmake --install {ROOT}/build --prefix prefix >log && c++ -std=c++20 -Iprefix/include/tensor_comprehensions main.cc"
        " -Lprefix/lib -ltensor_comprehensions -lprotobuf -o main && LD_LIBRARY_PATH=$PWD/prefix/lib ./main"
    )


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page)], ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{ROOT}/build/bin:{Path(sys.executable).parent}:{os.environ['PATH']}")
    for folder in ("examples", "calibration"):
        Path(folder).symlink_to(ROOT / folder)
    session = {}
    for language, text in blocks_of(page):
        if name := file_named_by(text):
            Path(name).write_text(text)
        elif language == "python":
            if "import torch" in text:
                pytest.importorskip("torch")
            exec(text, session)
        else:
            {"sh": shell, "cpp": run_cpp}[language](text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", page.read_text()))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
