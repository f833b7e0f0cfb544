"""The page in Chromium, as a file sent without its folder."""

import shutil
from pathlib import Path

import pytest

import polytope
from messagepassing import generators

PHONE, DESKTOP = 390, 1200

# Each cell that lies partly off the page, or is narrower than its text.
CUT_OFF = """() => [...document.querySelectorAll("td, th")]
  .filter(cell => cell.getBoundingClientRect().right > innerWidth || cell.scrollWidth > cell.clientWidth + 1)
  .map(cell => cell.textContent)"""

# The page's luminance, and the least contrast of any text with what lies behind it, as WCAG defines them.
CONTRAST = """() => {
  const luminance = colour => {
    const [r, g, b] = colour.match(/[\\d.]+/g).map(c => c / 255)
      .map(c => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  };
  const behind = element => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : luminance(colour);
  };
  const ratios = [...document.querySelectorAll("main *:not(style)")]
    .filter(element => [...element.childNodes].some(node => node.nodeType === 3 && node.data.trim()))
    .map(element => {
      const ink = getComputedStyle(element)[element instanceof SVGElement ? "fill" : "color"];
      const [a, b] = [luminance(ink) + 0.05, behind(element) + 0.05];
      return Math.max(a / b, b / a);
    });
  return [behind(document.body), Math.min(...ratios)];
}"""


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report with all its details shown. It must raise no error and request nothing."""
    address, problems, requests = (tmp_path / "alone.html").as_uri(), [], []
    page = browser.new_page()
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda problem: problems.append(problem))
    page.on("request", lambda request: requests.append(request.url))

    def opened(report, width=DESKTOP, theme="light"):
        shutil.copy(report.page, tmp_path / "alone.html")
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=theme)
        page.goto(address)
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        return page

    yield opened
    page.close()
    assert (problems, requests) == ([], [address])


@pytest.fixture(scope="module")
def timed_out(tmp_path_factory):
    """Every stage runs, and has no time."""

    def hurried(function):
        return lambda *arguments, **options: function(*arguments, **options | {"time_limit": 1e-6})

    with pytest.MonkeyPatch.context() as patch:
        for name in ("solve", "relax", "infer", "crosscheck"):
            patch.setattr(polytope, name, hurried(getattr(polytope, name)))
        models = [generators.complete(40, seed=seed) for seed in range(2)]
        return polytope.report(models, tmp_path_factory.mktemp("hurried"), time_limit=600)


@pytest.fixture(scope="module")
def never_started(tmp_path_factory):
    return polytope.report([generators.grid(3)] * 2, tmp_path_factory.mktemp("none"), time_limit=0.01)


@pytest.mark.parametrize("name", ["written", "sprinkler", "timed_out", "never_started"])
def test_a_page_fits_a_phone_and_reads_in_both_themes(request, visit, name):
    page = visit(request.getfixturevalue(name), PHONE, "dark")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE
    assert page.evaluate(CUT_OFF) == []
    background, contrast = page.evaluate(CONTRAST)
    assert background < 0.05
    assert contrast >= 4.5
    page.emulate_media(color_scheme="light")
    background, contrast = page.evaluate(CONTRAST)
    assert background > 0.9
    assert contrast >= 4.5


def test_stages_that_timed_out_claim_nothing(visit, timed_out):
    page = visit(timed_out, PHONE, "dark")
    assert timed_out.error is None
    assert "tight on 0 of 2 models and unfinished on 2" in page.locator("h1").inner_text()
    assert page.locator(".comparison [data-label$=gap] .tag").all_inner_texts() == ["unfinished"] * 6
    assert page.locator("td .tight, td .best, .card .solved").count() == 0
    assert "stopped before its optimum" in page.locator("#model-1-map").inner_text()
    assert "time ran out" in page.locator("#model-1-crosschecks").inner_text()
    assert not {"None", "nan", "inf"} & set(page.locator("main").inner_text().split())


def test_names_stay_text(visit, written):
    page = visit(written)
    assert page.locator(".marginals td.name", has_text="<b>x</b>").count() == 2
    assert page.locator(".graph text", has_text="<b>x</b>").count() == 1


def test_every_table_sorts_with_skipped_rows_last(visit, written):
    page = visit(written)
    assert page.locator("table:not(.sortable), thead th:not(:has(button))").count() == 0
    for expected in (["2", "3", "4"], ["4", "3", "2"]):
        page.get_by_role("button", name="Variables").click()
        assert page.locator(".comparison td:nth-child(2)").all_inner_texts() == expected
    ladder = page.locator("#model-1-map")
    for first in ("solve|cycle", "table|local"):
        ladder.get_by_role("button", name="Gap").click()
        names = [text.split()[0] for text in ladder.locator("tbody th").all_inner_texts()]
        assert names[0] in first.split("|")
        assert names[-1] == "marginal"


def test_the_contents_lead_to_each_section_and_there_is_a_way_back(visit, written):
    page = visit(written, PHONE)
    targets = page.eval_on_selector_all("a[href^='#']", "links => links.map(link => link.hash)")
    assert page.evaluate("targets => targets.every(id => document.querySelector(id))", targets)
    page.locator("#model-2").get_by_role("link", name="Cross-checks").click()
    back = page.locator("#model-2").get_by_role("link", name="All models")
    assert 0 <= back.bounding_box()["y"] < page.locator("#model-2-crosschecks h3").bounding_box()["y"] < 100
    back.click()
    assert page.evaluate("scrollY") == 0


def test_the_data_are_on_the_first_screen_and_travel_with_the_page(visit, sprinkler):
    page = visit(sprinkler, PHONE)
    assert page.locator("a:not([href^='#'], [href^='data:'])").count() == 0
    assert page.get_by_role("link", name="marginals.csv").bounding_box()["y"] < 800
    certificate = sprinkler.models[0].map.rung("solve").certificate
    for text, place in [("marginals.csv",) * 2, ("report.json",) * 2, ("MAP value, solve", certificate)]:
        with page.expect_download() as download:
            page.get_by_role("link", name=text).click()
        assert download.value.suggested_filename == Path(place).name
        assert download.value.path().read_bytes() == (Path(sprinkler.page).parent / place).read_bytes()
