"""The Chrome trace, and the HTML report as a file."""

import itertools
import json
import re
import resource

import pytest
from profiled import product

from tilewright.profile import reports


def test_the_trace_has_a_track_for_each_pipe_and_links_its_waits(tmp_path):
    profile = product(256).estimate()
    reports.save([profile, profile], tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = {event["args"]["name"] for event in events if event["name"] == "thread_name"}
    assert names == {*profile.utilization, "launches"}
    slices = sorted((e["pid"], e["tid"], e["ts"], e["ts"] + e["dur"]) for e in events if e["ph"] == "X")
    assert all(a[:2] != b[:2] or a[3] <= b[2] + 1e-9 for a, b in itertools.pairwise(slices))
    assert max(end for *_, end in slices) == pytest.approx(2 * profile.time_us)
    starts, ends = ([event for event in events if event["ph"] == phase] for phase in "sf")
    assert starts
    assert all(a["id"] == b["id"] and a["ts"] < b["ts"] for a, b in zip(starts, ends, strict=True))
    assert any("T.gemm" in event["args"]["python"] for event in events if event["name"] == "Mmad")


def test_a_failed_save_keeps_the_earlier_report(tmp_path):
    (report := tmp_path / "report.html").write_text("earlier")
    report.chmod(0o640)
    (link := tmp_path / "link.html").symlink_to(report)
    profile, limits = product(256).estimate(), resource.getrlimit(resource.RLIMIT_FSIZE)
    profile.timeline()
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))  # stands in for a full disk
    try:
        with pytest.raises(OSError, match=r"link\.html"):
            profile.save(link)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert report.read_text() == "earlier"
    assert sorted(tmp_path.iterdir()) == [link, report]
    profile.save(link)
    assert "modelled" in report.read_text()
    assert report.stat().st_mode & 0o777 == 0o640


def test_other_formats_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"path must end in \.html or \.json"):
        product(256).estimate().save(tmp_path / "report.txt")


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    profile = product(4096).estimate()
    profile.name = "</title><img src=x>&矩阵"
    profile.save(path := tmp_path_factory.mktemp("report") / "report.html")
    return profile, path


def test_the_page_stands_alone_and_stays_small(page):
    text = page[1].read_text(encoding="utf-8")
    assert "<img" not in text
    assert text.count("</script>") == 2
    assert not re.search(r"https?:|<link|@import", text)
    assert len(text) < 3 << 20
