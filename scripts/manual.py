"""Run the manual's examples. As a script, it also keeps the pictures that the guides draw."""

import contextlib
import re
import shlex
import shutil
import tempfile
from pathlib import Path

from elsewise.cli import main

DOCS = Path(__file__).parents[1] / "docs"


def examples(page):
    """The page's Python and shell blocks, each with its language."""
    return re.findall(r"^```(python|sh)\n(.*?)^```$", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def run_page(page):
    """Run the blocks in order, in one namespace and in the working folder. Returns how many ran."""
    names = {"__name__": "__main__"}
    for language, code in (blocks := examples(page)):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            program, *arguments = shlex.split(line, comments=True)
            assert program == "elsewise", line
            try:
                main(arguments)
            except SystemExit as ended:
                assert not ended.code, line
    return len(blocks)


if __name__ == "__main__":
    for guide in sorted(DOCS.glob("guides/*.md")):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            run_page(guide)
            for picture in Path(folder).glob("*.png"):
                shutil.copy(picture, guide.parent)
