from html.parser import HTMLParser

import pytest

from eaco_slurm.report import charts
from eaco_slurm.report.page import MAX_ROWS
from eaco_slurm.report.text import printable
from tests.api.rig import AWKWARD_NAMES, START_S, job_row


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.texts.append(data)


def test_names_stay_text_and_the_page_loads_nothing(daemon):
    daemon.write([job_row(str(job), name=name, user=name, account=name) for job, name in enumerate(AWKWARD_NAMES)])
    page = Page(html := daemon.eaco("report", "--format", "html"))
    assert set(map(printable, AWKWARD_NAMES)) <= set(page.texts)
    assert {"script", "link", "img", "iframe"}.isdisjoint(page.tags)
    assert {"src", "href"}.isdisjoint(page.attributes)
    assert "url(" not in html
    assert "script" not in Page(daemon.eaco("report", "--format", "html", "--account", AWKWARD_NAMES[0])).tags


def test_the_charts_hold_the_jobs(daemon):
    shared = {"shared_s": 60, "predicted_slowdown": 1.04}
    daemon.write([job_row("1", slowdown=1.06, **shared), job_row("2", slowdown=1.06, **shared)])
    daemon.write([job_row("3", START_S + 2 * 86400, slowdown=9, **shared)])
    texts = Page(daemon.eaco("report", "--format", "html")).texts
    marks = {"2026-03-02: 3.00 kWh, measured", "2026-03-04: 2.00 kWh, estimated", "40%: 2 jobs, within"}
    assert marks | {"over: 1 job, over", "2 jobs: predicted 1.04, observed 1.06"} <= set(texts)
    assert {"2026-03-03", "Jobs over budget"} <= set(texts)


def test_a_long_table_ends_with_the_sum_of_the_rest(daemon):
    daemon.write([job_row(str(job), user=f"user{job}") for job in range(MAX_ROWS + 3)])
    texts = Page(daemon.eaco("report", "--format", "html")).texts
    assert texts[texts.index("3 more", texts.index("By user")) + 1] == "3"


@pytest.mark.parametrize("most", [0, 1e-9, 0.3, 1, 7, 99.9, 1e12])
def test_bars_stay_in_their_frame(most):
    chart = charts.stacked("day", ["a", "b"], {"low": [most / 2, 0], "high": [most / 2, 0]}, "kWh")
    assert 2 <= len(chart.y_ticks) <= 7
    assert all(charts.TOP - 0.01 <= bar.y <= bar.y + bar.height <= charts.BOTTOM + 0.01 for bar in chart.bars)


@pytest.mark.parametrize("most", [0, 1e-9, 0.3, 7, 1e12])
def test_lines_rise_from_the_corner_and_stay_in_their_frame(most):
    [line] = charts.lines("days", {"eaco": [(0, 0), (most, most)]}).lines
    corner, (x, y) = line.points
    assert corner == (charts.LEFT, charts.BOTTOM)
    assert charts.LEFT <= x <= charts.RIGHT
    assert charts.TOP <= y <= charts.BOTTOM
