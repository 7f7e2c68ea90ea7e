import re

import pytest

from scripts.manual import DOCS, examples, run_page

PAGES = [page for page in sorted(DOCS.rglob("*.md")) if examples(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_examples_run_and_draw_the_guides_pictures(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_page(page)
    if page.parent.name == "guides":
        shown = re.findall(r"\]\((\S+\.png)\)", page.read_text(encoding="utf-8"))
        assert sorted(shown) == sorted(picture.name for picture in tmp_path.glob("*.png"))
