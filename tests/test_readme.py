import re
from pathlib import Path

import pytest

from pool_stream.config.loader import parse

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_configuration_is_valid_and_names_the_topics_in_the_picture():
    text = (ROOT / "README.md").read_text()
    config = parse(re.search(r"```yaml\n(.*?)```", text, re.DOTALL)[1])
    assert all(queue.topic in text for queue in config.pools["video"].queues.values())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
