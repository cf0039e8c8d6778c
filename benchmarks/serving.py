"""From the pen's lifting to the answer on the page of `edl serve`, in Chromium: python -m benchmarks.serving RUN"""

import shutil
import socket
import statistics
import subprocess
import sys

import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks.processes import EDL, hardware

TIMES = 25
ROUND = np.linspace(0, 2 * np.pi, 16)
SEVEN, ZERO = np.array([(0, 0), (80, 0), (30, 160)]), np.stack([40 + 40 * np.sin(ROUND), 80 - 80 * np.cos(ROUND)], 1)
DRAWINGS = {"A digit": [SEVEN], "A number of three": [SEVEN, ZERO, SEVEN]}
# The pen is lifted while it still moves, so an earlier request may be under way.
WATCH = """() => { window.answered = new Promise((resolve) => addEventListener("pointerup", ({ timeStamp }) => {
    const result = document.getElementById("result");
    new MutationObserver(() => result.ariaBusy === "false" && resolve(performance.now() - timeStamp))
        .observe(result, { attributes: true });
}, { once: true, capture: true })) }"""


def main() -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [*EDL, "serve", sys.argv[1], "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server, sync_playwright() as playwright:
        try:
            assert server.stdout
            link = server.stdout.readline().split()[-1].decode()
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(link)
            pad = page.locator("#pad:visible").bounding_box()
            assert pad
            for name, strokes in DRAWINGS.items():
                times = []
                for attempt in range(TIMES):
                    page.keyboard.press("Escape")
                    for place, stroke in enumerate(strokes):
                        page.evaluate(WATCH)
                        for step, (x, y) in enumerate(
                            stroke + np.array([pad["x"] + 60 + 130 * place, pad["y"] + 50 + attempt])
                        ):
                            page.mouse.move(float(x), float(y), steps=24 // len(stroke) if step else 1)
                            if not step:
                                page.mouse.down()
                        page.mouse.up()
                        milliseconds = page.evaluate("answered")
                    times.append(milliseconds)
                answer = page.inner_text("#answer")
                print(f"{name} ({answer}): median {statistics.median(times):.0f} ms, worst {max(times):.0f} ms")
        finally:
            server.terminate()
    print(hardware())


if __name__ == "__main__":
    main()
