"""The HTML report in Chromium, at 1280 x 720, used with the mouse as a reader would."""

import shutil

import pytest
from attention import attention
from matmul_gelu import matmul_gelu
from playwright.sync_api import sync_playwright
from profiled import product
from vector_add import vector_add

from tilewright.profile import reports

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH, which `make test` installs on Debian")

ATTENTION, GELU, ADD, HOSTILE = range(4)
HOSTILE_NAME = "</title><img src=x>&矩阵"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

# The share of a track's columns in which some pixel is opaque and not grey, as only a lit instruction is.
LIT = """([core, pipe]) => {
  const row = timeline.rows.find(row => row.core === core && row.pipe === pipe), wide = timeline.width - LEFT;
  const { data } = timeline.pen.getImageData(LEFT, row.y + row.height - 4, wide, 1);
  let lit = 0;
  for (let at = 0; at < data.length; at += 4) lit += data[at + 3] > 110 && Math.abs(data[at] - data[at + 2]) > 60;
  return lit / wide;
}"""
# How many pixels of the tracks have the ink of outlines and arrows.
INK = """() => {
  const { data } = timeline.pen.getImageData(LEFT - 8, AXIS, timeline.width - LEFT + 8, timeline.height - AXIS);
  let ink = 0;
  for (let at = 0; at < data.length; at += 4) ink += data[at + 3] > 200 && data[at] < 40 && data[at + 2] < 70;
  return ink;
}"""
# The middle of the longest wait in view on a track, and what ends it.
LONGEST_WAIT = """([core, pipe]) => {
  const row = timeline.rows.find(row => row.core === core && row.pipe === pipe);
  const [wait] = row.events.filter(event => event.waits && event.cause >= 0 && event.end < timeline.to)
    .sort((a, b) => b.end - b.start - a.end + a.start);
  return { x: timeline.x((wait.start + wait.end) / 2), y: row.y + 8 };
}"""


@pytest.fixture(scope="module")
def profiles():
    hostile = product(256).estimate()
    hostile.name = HOSTILE_NAME
    kernels = attention(2, 2048), matmul_gelu(4096, 4096, 512), vector_add(1 << 22)
    return [*(kernel.estimate() for kernel in kernels), hostile]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture(scope="module")
def report(profiles, tmp_path_factory):
    reports.save(profiles, path := tmp_path_factory.mktemp("report") / "report.html")
    return path


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page(viewport={"width": 1280, "height": 720})


@pytest.fixture
def opened(tab, report):
    errors = []
    tab.on("pageerror", note := lambda error: errors.append(error))

    def open_launch(number):
        tab.goto("about:blank")
        tab.goto(report.as_uri())
        tab.select_option("#launches", index=number)
        return tab

    yield open_launch
    tab.remove_listener("pageerror", note)
    assert not errors


def click_line(page, words):
    page.locator("#python .timed", has_text=words).first.click()


def click_wait(page, core, pipe):
    page.click("#timeline", position=page.evaluate(LONGEST_WAIT, [core, pipe]))
    return page.inner_text("#selection")


def test_a_chosen_line_is_all_that_stays_lit_on_crowded_tracks(opened):
    page = opened(ATTENTION)
    page.click("#zoom-all")
    assert page.evaluate(LIT, [1, "vector"]) > 0.3
    loading = page.evaluate(LIT, [0, "mte2"])
    click_line(page, "T.copy(K[")
    assert page.evaluate(LIT, [1, "vector"]) == page.evaluate(LIT, [0, "cube"]) == 0
    assert 0 < page.evaluate(LIT, [0, "mte2"]) < loading


@pytest.mark.parametrize("launch", [ATTENTION, GELU])
def test_a_tiles_bar_ends_at_its_own_last_use(opened, launch):
    bars = opened(launch).evaluate(
        """() => memory.rows.flatMap(row => (row.lives ?? []).map(life => (
          [row.memory, life.last.site.tiles.includes(row.tile), life.to - life.last.end, Boolean(life.reader)])))"""
    )
    assert sum(memory == "UB" for memory, *_ in bars) > 20
    assert all(is_own and beyond == 0 for _, is_own, beyond, _ in bars)
    assert sum(was_read for *_, was_read in bars) > 0.9 * len(bars)


def test_an_overwritten_part_of_a_tile_is_no_longer_live(opened):
    """Half of a tile is written again, and only that half is read later."""
    ends = opened(ADD).evaluate(
        """() => {
          const footprints = { 1: [1, 1, 0, 64], 2: [1, 0, 0, 64], 3: [1, 1, 0, 32], 4: [1, 0, 0, 32] };
          const site = { tiles: [] };
          const events = [1, 2, 3, 4].map(at => ({ footprint: at, start: 10 * at, end: 10 * at + 5, site }));
          const lane = { space: 1, name: "", begin: 0, end: 64 };
          addLifetimes({ ...launch, footprints }, events, [lane]);
          return lane.lives.map(life => [life.from, life.to]);
        }"""
    )
    assert ends == [[10, 25], [30, 45]]


def test_each_tile_has_a_lane_with_its_name_size_and_address(opened):
    page, placed = opened(ATTENTION), attention(2, 2048).address_map
    lanes = page.evaluate("memory.rows.filter(row => row.memory === 'L1').map(row => [row.label, row.y, row.height])")
    for name in "qkv":
        label, y, height = next(lane for lane in lanes if lane[0].startswith((f"{name}:", f"{name} #0:")))
        assert label.endswith(f"KiB at {placed[name].offset}")
        assert height >= 12
        for down in (1, height - 1):
            page.hover("#memory", position={"x": 700, "y": y + down})
            assert page.get_attribute("#memory", "title").startswith(f"{label} in L1")


def test_a_waits_cause_and_lines_are_in_view_and_the_wheel_scrolls(opened):
    page = opened(GELU)
    said = click_wait(page, 0, "mte1")
    assert "Wait for" in said
    assert "It waits for" in said
    assert said.count("matmul_gelu.py:") == 2
    assert "AscendC::WaitFlag" in said
    box = page.locator("#selection").bounding_box()
    assert page.evaluate("scrollY") == 0
    tracks = page.locator("#timeline").bounding_box()
    assert tracks["y"] + tracks["height"] <= box["y"] < box["y"] + box["height"] <= 720
    span = page.evaluate("timeline.to - timeline.from")
    page.mouse.wheel(0, 300)
    page.wait_for_function("scrollY > 0")
    assert page.evaluate("timeline.to - timeline.from") == span
    page.hover("#timeline")
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    page.wait_for_function(f"timeline.to - timeline.from < {0.9 * span}")


@pytest.mark.parametrize("launch", [ATTENTION, GELU, ADD])
def test_the_bottlenecks_line_gives_its_own_instruction(opened, launch):
    page = opened(launch)
    place, code = page.inner_text("#bottleneck").split("most at ")[1].split("`)")[0].split(" (`")
    for click in (lambda: page.click("#bottleneck button"), lambda: click_line(page, code)):
        page.evaluate("timeline.select(null)")
        click()
        first = page.inner_text("#selection div")
        assert place in first
        assert not first.startswith("Wait")


def test_a_wait_in_the_add_names_the_line_that_waits(opened, profiles):
    said = click_wait(opened(ADD), 1, "vector")
    assert "C[index] = A[index] + B[index]" in said.splitlines()[0]
    waits = [site for profile in profiles for site in profile.sites.values() if site.waiting_us and site.python]
    assert not [site for site in waits if site.python.text.lstrip().startswith(("def ", "with "))]


def test_going_back_shows_the_launch_that_was_chosen(opened, profiles):
    page = opened(ADD)
    page.goto("about:blank")
    page.go_back()
    assert page.evaluate("byId('launches').selectedIndex") == ADD
    assert page.inner_text("#name") == profiles[ADD].name
    assert f"{profiles[ADD].time_us:.2f}".rstrip("0").rstrip(".") in page.inner_text("#headlines")
    names = [text.split()[1] for text in page.locator("#launches option").all_inner_texts()]
    assert names[:3] == ["attention", "matmul_gelu", "vector_add"]


def test_an_arrow_leaves_with_its_wait(opened):
    page = opened(ATTENTION)
    click_wait(page, 1, "vector")
    assert page.evaluate(INK) > 50
    y = page.locator("#timeline").bounding_box()["y"] + 30
    for _ in range(2):
        page.mouse.move(1200, y)
        page.mouse.down()
        page.mouse.move(260, y)
        page.mouse.up()
    assert page.evaluate("timeline.selected.end < timeline.from")
    assert page.evaluate(INK) == 0


def test_the_axes_and_the_roofline_say_what_they_show(opened, profiles):
    page = opened(ATTENTION)
    assert page.inner_text("#view").startswith("Zoomed in on 0 to")
    assert f"The launch takes {profiles[0].launch_us:.2f} µs before that, and is left out" in page.inner_text("#view")
    page.click("#zoom-all")
    assert page.inner_text("#view").startswith("The whole run")
    points = page.locator("#roofline .point")
    assert [text.split(":")[0] for text in points.all_text_contents()] == ["HBM", "L2"]
    first, second = (points.nth(at).bounding_box() for at in range(2))
    assert first["y"] + first["height"] <= second["y"] + 2
    assert {"TFLOPS", "Operations for each byte moved"} <= set(page.locator("#roofline text").all_text_contents())


def test_users_text_stays_text(opened):
    page = opened(HOSTILE)
    click_line(page, "T.gemm")
    assert "T.gemm(a, b, acc)  # </script><img" in page.text_content("#selection")
    assert page.inner_text("#name") == HOSTILE_NAME
    assert page.evaluate("document.images.length") == 0
