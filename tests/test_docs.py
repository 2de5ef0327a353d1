"""The manual's examples run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
README, TUTORIAL = ROOT / "README.md", ROOT / "docs" / "index.md"
PAGES = {page: page.read_text("utf-8") for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}


def blocks(page, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)


@pytest.fixture
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NPU_OPS_DEVICE", "sim:npu2")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


@pytest.mark.parametrize(
    ("page", "language"),
    [
        *(
            pytest.param(page, "python", id=page.name)
            for page in sorted(PAGES)
            if blocks(page, "python")
        ),
        *(
            pytest.param(page, "python|py", id=f"{page.name}-models", marks=pytest.mark.download)
            for page in (README, TUTORIAL)
        ),
    ],
)
def test_examples_run(page, language, in_empty_folder):
    names = {"__name__": "example"}
    for block in blocks(page, language):
        exec(compile(block, page, "exec"), names)


@pytest.mark.parametrize("downloads", [False, pytest.param(True, marks=pytest.mark.download)])
def test_the_readmes_commands_work_after_the_demo(downloads, in_empty_folder):
    _setting_up, *later = blocks(README, "sh")
    commands = "".join(block for block in later if ("hf download" in block) == downloads)
    assert commands
    subprocess.run([sys.executable, ROOT / "scripts" / "demo.py"], check=True)
    subprocess.run(["bash", "-ec", commands], check=True)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", PAGES[page], re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", PAGES[page]):
        target = (page.parent / path).resolve() if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
