"""The picture of a report in the README. It needs Playwright, and Chromium on PATH."""

import io
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from playwright.sync_api import sync_playwright

import messagepassing
import polytope

PICTURE = Path(__file__).parents[1] / "docs" / "report.png"
WIDTH = 1100
COLOURS = 128


def main() -> None:
    with TemporaryDirectory() as folder, chdir(folder), sync_playwright() as driver:
        messagepassing.write(messagepassing.generators.spin_glass(8, field=0.3), "spin-glass.lg")
        report = polytope.report("spin-glass.lg", ".")
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": WIDTH, "height": 1000})
        page.goto(Path(report.page).resolve().as_uri())
        ladder = page.locator("#model-1-map").bounding_box()
        shot = page.screenshot(
            clip={"x": 0, "y": 0, "width": WIDTH, "height": ladder["y"] + ladder["height"] + 16}
        )
    Image.open(io.BytesIO(shot)).quantize(COLOURS, Image.Quantize.MAXCOVERAGE).save(PICTURE, optimize=True)


if __name__ == "__main__":
    main()
