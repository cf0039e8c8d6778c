"""Time the page of `edl serve` in Chromium, from lifting the pen to the answer: python -m benchmarks.serving RUN"""

import shutil
import statistics
import sys

from playwright.sync_api import Page, sync_playwright

from benchmarks.processes import hardware, served

TIMES = 25
SEVEN = [(0, 0), (80, 0), (30, 160)]  # the corners of one stroke, in pixels
# Sets `answered` to the milliseconds from the next pointerup to its result. The pen is lifted while it still moves, so
# an earlier request may be under way. A quick model may also have answered already.
WATCH = """() => { window.answered = new Promise((resolve) => addEventListener("pointerup", ({ timeStamp }) => {
    const result = document.getElementById("result");
    if (result.ariaBusy === "false") resolve(0);
    new MutationObserver(() => result.ariaBusy === "false" && resolve(performance.now() - timeStamp))
        .observe(result, { attributes: true });
}, { once: true, capture: true })) }"""


def time_drawing(page: Page, left: float, top: float) -> float:
    """Clear the pad, draw a 7 there, and return the milliseconds from lifting the pen to the answer."""
    page.keyboard.press("Escape")
    page.evaluate(WATCH)
    page.mouse.move(left, top)
    page.mouse.down()
    for x, y in SEVEN[1:]:
        page.mouse.move(left + x, top + y, steps=8)
    page.mouse.up()
    return float(page.evaluate("answered"))


def main() -> None:
    with served("serve", sys.argv[1]) as (link, _), sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(link)
        pad = page.locator("#pad:visible").bounding_box()
        assert pad
        times = [time_drawing(page, pad["x"] + 60, pad["y"] + 50 + attempt) for attempt in range(TIMES)]
        answer = page.inner_text("#answer")
        print(f"A digit ({answer}): median {statistics.median(times):.0f} ms, worst {max(times):.0f} ms")
    print(hardware())


if __name__ == "__main__":
    main()
