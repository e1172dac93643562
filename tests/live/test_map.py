"""The page, in Chromium."""

import math
import shutil

import pytest
from devices.boards import place
from live.harness import json_round, until, write_site
from playwright.sync_api import expect, sync_playwright

MARKUP = "<img src=x onerror=window.hacked=1>"
TOKEN = "sixteen-letters!"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
QUIET += ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
MAP = "(await import('./static/main.js')).map"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "these tests need Chromium: apt install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


def ask(page, expression):
    return page.evaluate(f"async () => {{ const map = {MAP}; return {expression}; }}")


def colour_at(page, x, y):
    return ask(page, f"[...map.pen.getImageData(...map.pixel({x}, {y}), 1, 1).data]")


def test_the_map_on_a_desktop(browser, serve, tmp_path):
    ids = ["A1", "A2", "A3", MARKUP]
    plan = tmp_path / "plan.svg"
    plan.write_text(
        '<svg xmlns="http://www.w3.org/2000/svg" width="70" height="50"><rect width="20" height="10" fill="red"/></svg>'
    )
    site = "--anchors", write_site(tmp_path / "anchors.csv", ids), "--floor-plan", plan, "--extent", "0,0,7,5"
    service = serve("udp://127.0.0.1:0", *site, "--height", 1, token=TOKEN)
    page, errors, fetched = browser.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(f"{service.url}/?token={TOKEN}")
    assert page.url == f"{service.url}/"
    expect(page.locator("#state")).to_have_text("live")
    expect(page.locator("#anchors td:last-child")).to_have_text(["unheard"] * 4)

    service.send(*[json_round(step, MARKUP, ids) for step in range(30)])
    cells = page.locator("#tags td")
    expect(cells.first).to_have_text(MARKUP)
    until(lambda: math.dist(map(float, cells.all_text_contents()[1:3]), place(29)[:2]) < 0.15)
    expect(page.locator("#links td:first-child")).to_have_text(ids)
    expect(page.locator("#anchors td:last-child")).to_have_text(["ok"] * 4)
    fix = service.get("/api/tags").json()[0]
    red, _, blue, _ = colour_at(page, fix["x"], fix["y"])
    assert blue > red + 40  # the tag's dot
    assert colour_at(page, 1.3, 4.6)[:3] == [255, 0, 0]  # the plan's top left corner
    assert colour_at(page, 1.3, 0.4)[:3] != [255, 0, 0]

    under_pointer, scale = ask(page, "[map.point(300, 300), map.scale]")
    top = page.locator("#map").bounding_box()["y"]
    page.mouse.move(300, 300 + top)
    page.mouse.wheel(0, -300)
    until(lambda: ask(page, "map.scale") > 1.5 * scale)
    page.mouse.down()
    page.mouse.move(400, 350 + top)
    page.mouse.up()
    assert ask(page, "map.point(400, 350)") == pytest.approx(under_pointer, abs=0.02)
    page.click("#fit")
    until(lambda: ask(page, "map.scale") == scale)

    assert page.evaluate("window.hacked") is None
    assert not errors
    assert all(url.startswith(service.url) for url in fetched)
    service.stop()
    expect(page.locator("#state")).to_have_text("disconnected")
    page.close()


def test_the_map_on_a_phone(browser, serve_udp):
    service = serve_udp()
    page = browser.new_page(viewport={"width": 375, "height": 700}, is_mobile=True, has_touch=True)
    page.goto(service.url)
    service.send(*[json_round(step + 20 * number, f"tag{number}") for step in range(5) for number in range(6)])
    expect(page.locator("#tags tbody tr")).to_have_count(6)
    box = page.locator("#map").bounding_box()
    assert (box["width"], page.evaluate("document.documentElement.scrollWidth")) == (375, 375)
    assert box["height"] > 300

    fix = service.get("/api/tags/tag3").json()
    left, top = ask(page, f"map.pixel({fix['x']}, {fix['y']})")
    page.touchscreen.tap(left, top + box["y"])
    expect(page.locator("#chosen")).to_have_text("tag3")
    expect(page.locator("#links tbody tr")).to_have_count(4)

    scale, fingers = ask(page, "map.scale"), page.context.new_cdp_session(page)
    for kind, reach in ("touchStart", 30), ("touchMove", 60):
        points = [{"x": 180 + side * reach, "y": 250, "id": side + 1} for side in (-1, 1)]
        fingers.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    until(lambda: ask(page, "map.scale") == pytest.approx(2 * scale, rel=0.05))

    # 5.991 is chi-squared's 95th percentile for two dimensions; this covariance has variances 9 and 1 at 45 degrees.
    drawn = ask(page, "(await import('./static/map.js')).ellipse({cov_xx: 5, cov_xy: 4, cov_yy: 5})")
    assert drawn == pytest.approx({"major": 3 * 2.4477, "minor": 2.4477, "angle": math.pi / 4}, abs=1e-3)
    page.close()
