"""The page, in Chromium."""

import json
import math
import re
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from devices.boards import place
from live.harness import free_port, json_round, round_at, stroll, until, write_site, write_site_file, zone
from playwright.sync_api import expect, sync_playwright

MARKUP = "<img src=x onerror=window.hacked=1>"
TOKEN = "sixteen+letters!"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
QUIET += ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
AXE = Path(__file__).parents[2] / ".venv/node_modules/axe-core/axe.min.js"
# Gives the fixes what a tracker with floors and bodies would, whatever the ranges say.
POSED = """
from dataclasses import replace
import numpy as np
from firstpath.pipeline.tracker import Tracker
def track(self, ranges, track=Tracker.track):
    fixes = track(self, ranges)
    floor = np.where(np.char.endswith(np.array(fixes.tags, str)[fixes.tag], "9"), "upper", "ground")
    return replace(fixes, floor=floor, yaw=np.full(len(fixes), np.pi / 2), yaw_sd=np.full(len(fixes), 0.02))
Tracker.track = track
import firstpath.live.status
firstpath.live.status.SILENT_AFTER = 1
"""
MAP = "(await import('./static/main.js')).map"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "these tests need Chromium: apt install chromium"
    with sync_playwright() as playwright:
        expect.set_options(timeout=30_000)
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


def ask(page, expression):
    return page.evaluate(f"async () => {{ const map = {MAP}; return {expression}; }}")


def colour_at(page, x, y):
    return ask(page, f"[...map.pen.getImageData(...map.pixel({x}, {y}), 1, 1).data].slice(0, 3)")


def violations(page):
    assert AXE.exists(), "these tests need axe-core: run `make test`, which installs it"
    page.evaluate(AXE.read_text())
    found = page.evaluate("axe.run()")["violations"]
    return [(violation["id"], [node["html"] for node in violation["nodes"][:3]]) for violation in found]


def draw_plan(path, colour):
    shapes = f'<rect width="20" height="10" fill="{colour}"/><rect x="50" width="20" height="10" fill="black"/>'
    path.write_text(f'<svg xmlns="http://www.w3.org/2000/svg" width="70" height="50">{shapes}</svg>')
    return path


def test_the_map_on_a_desktop(browser, serve, tmp_path):
    ids, plan, port = ["A1", "A2", "A3", MARKUP], draw_plan(tmp_path / "plan.svg", "red"), free_port()
    site = "--anchors", write_site(tmp_path / "anchors.csv", ids), "--floor-plan", plan, "--extent", "0,0,7,5"
    service = serve("udp://127.0.0.1:0", *site, "--height", 1, token=TOKEN, port=port)
    page, errors, fetched = browser.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(f"{service.url}/?token={TOKEN}")
    assert page.url == f"{service.url}/"
    expect(page.locator("#state")).to_have_text("live")
    expect(page.locator("#anchors td:last-child")).to_have_text(["unheard"] * 4)

    service.send(*[json_round(step, MARKUP, ids) for step in range(30)])
    service.await_fixes(30)
    cells = page.locator("#tags span")
    expect(cells.first).to_have_text(MARKUP)
    cells.first.click()
    expect(page.locator("#links td:first-child")).to_have_text(ids)
    until(lambda: math.dist(map(float, cells.nth(1).text_content().split(",")), place(29)[:2]) < 0.2)
    fix = service.get("/api/tags").json()[0]
    red, _, blue = colour_at(page, fix["x"], fix["y"])
    assert blue > red + 40  # the tag's dot
    red, green, _ = colour_at(page, 1.3, 4.6)  # the plan's top left corner
    assert red > 200 > 100 > green
    assert max(colour_at(page, 5.7, 4.7)) < 100 < 200 < min(colour_at(page, 3.3, 4.6))  # its ink, and its paper
    page.emulate_media(color_scheme="dark")
    until(lambda: max(colour_at(page, 3.3, 4.6)) < 40)
    assert min(colour_at(page, 5.7, 4.7)) > 180
    red, green, _ = colour_at(page, 1.3, 4.6)
    assert red > green + 40
    page.emulate_media(color_scheme="light")

    under_pointer, scale = ask(page, "[map.point(300, 300), map.scale]")
    top = page.locator("#map").bounding_box()["y"]
    page.mouse.move(300, 300 + top)
    page.mouse.wheel(0, -300)
    until(lambda: ask(page, "map.scale") > 1.5 * scale)
    page.mouse.down()
    page.mouse.move(400, 350 + top)
    page.mouse.up()
    assert ask(page, "map.point(400, 350)") == pytest.approx(under_pointer, abs=0.1)
    page.click("#fit")
    until(lambda: ask(page, "map.scale") == pytest.approx(scale, rel=0.15))

    assert page.evaluate("window.hacked") is None
    assert not errors
    assert all(url.startswith(service.url) for url in fetched)
    service.process.send_signal(signal.SIGSTOP)
    expect(page.locator("#state")).to_have_text("not responding")
    expect(page.locator("main")).to_have_css("filter", "grayscale(1)")
    service.process.send_signal(signal.SIGCONT)
    expect(page.locator("main")).to_have_css("filter", "none")
    service.stop()
    expect(page.locator("#state")).to_have_text("disconnected")
    expect(page.locator("aside")).to_have_css("filter", "grayscale(1)")

    draw_plan(plan, "blue")
    service = serve("udp://127.0.0.1:0", *site, token=TOKEN, port=port)
    expect(page.locator("#state")).to_have_text("live", timeout=120_000)
    until(lambda: colour_at(page, 1.3, 4.6)[0] < 100)
    page.context.add_cookies([{"name": f"firstpath-{port}", "value": "an earlier one", "url": service.url}])
    service.stop()
    serve("udp://127.0.0.1:0", *site, token=TOKEN, port=port)
    expect(page.locator("#state")).to_have_text("wrong token", timeout=120_000)
    page.close()


def test_an_operator_finds_follows_and_looks_back_by_keyboard(browser, serve, tmp_path):
    top = f'floors = [{{ id = "ground" }}, {{ id = "upper", level = 4 }}]\nzones = [{zone("left", 0, 3)}]'
    long_name = "Trolley of the northern goods entrance *"
    service = serve("--site", write_site_file(tmp_path, 'history = "h.db"', top, long_name), prelude=POSED)
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(service.url)
    for step in range(3):
        for tags in range(125), range(125, 250):
            service.send(b"".join(round_at(step / 10, 1 + tag / 50, 1, f"cart{tag}") for tag in tags))
    expect(page.locator("#tags [role=option]")).to_have_count(250)
    assert ask(page, "map.placedTags().length") == 225
    expect(page.locator("#events tr").first).to_contain_text("entered left")
    assert ask(page, f"(await import('./static/map.js')).shorten('{long_name}')") == "Trolley o…ods entrance *"

    def tab_to(target):
        until(lambda: page.keyboard.press("Tab") or page.evaluate("document.activeElement.id") == target)

    tab_to("tags")
    page.keyboard.press("End")
    expect(page.locator("#chosen")).to_have_text(long_name.replace("*", "249"))
    expect(page.locator("#tags [aria-selected]")).to_be_in_viewport()
    expect(page.locator("#facts")).to_be_in_viewport()
    expect(page.locator("#floor")).to_have_value("upper")
    assert ask(page, "map.placedTags().length") == 25
    tab_to("search")
    page.keyboard.type("ENTRANCE 37")
    expect(page.locator("#tags [role=option]")).to_have_count(1)
    page.keyboard.press("Enter")
    expect(page.locator("#facts")).to_contain_text("floor ground · in left · id cart37")
    expect(page.locator("#facts")).to_contain_text("heading 90°")
    tab_to("follow")
    page.keyboard.press("Space")
    then = until(lambda: service.get("/api/history?tag=cart37").json())[-1]["time"]
    until(lambda: time.time() > then + 2)
    service.send(*[round_at(9 + step / 10, 5, 4, "cart37") for step in range(20)])
    until(lambda: ask(page, "[map.x, map.y]") == pytest.approx([5, 4], abs=0.1))
    page.click("#zoom-out", click_count=4)  # so that the arrow reaches out of the ellipse

    def opacity(down):
        return ask(page, f"map.pen.getImageData(map.width / 2 + 2, map.height / 2 + {down}, 1, 1).data[3]")

    until(lambda: opacity(-17) > opacity(17) + 50)  # the arrow points along +y

    tab_to("heat")
    page.keyboard.press("Space")
    until(lambda: ask(page, "map.state.heat?.squares?.length"))
    tab_to("slider")
    until(lambda: page.keyboard.press("ArrowLeft") or ask(page, "map.state.past") <= then + 1)
    expect(page.locator("#state")).to_have_text("history")
    until(lambda: ask(page, "[map.x, map.y]") == pytest.approx([1.74, 1], abs=0.2))
    tab_to("to-live")
    page.keyboard.press("Enter")
    expect(page.locator("#state")).to_have_text("live")

    expect(page.locator("#alerts")).to_contain_text("Anchors 0040, 12E4, C1A7, 5B09: silent")
    page.click("#legend summary")
    page.click("#links-section summary")
    for scheme in "light", "dark":
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("#state")).to_have_text("live")
        assert not violations(page)
    assert not errors
    page.close()


def test_a_robots_heading_and_its_antennas_links_are_shown(browser, serve):
    service, page = serve("scenario:robots"), browser.new_page()
    page.goto(service.url)
    page.locator("#tags [role=option]", has_text="rover").click()
    expect(page.locator("#facts")).to_contain_text(re.compile(r"heading -?\d° ± \d+°"))  # its first leg is along +x
    links = until(lambda: len(found := service.get("/api/tags/rover").json()["links"]) == 8 and found)
    assert np.median([abs(link["misfit"]) for link in links]) < 0.15
    page.close()


def test_a_slow_browser_gets_fewer_frames_and_no_old_ones(browser, serve_udp):
    service, page, frames = serve_udp(), browser.new_page(), []
    page.on("websocket", lambda socket: socket.on("framereceived", lambda text: frames.append(text)))
    page.goto(service.url)
    expect(page.locator("#state")).to_have_text("live")
    page.context.new_cdp_session(page).send("Emulation.setCPUThrottlingRate", {"rate": 4})
    ask(page, "void (map.draw = () => { for (const end = Date.now() + 400; Date.now() < end; ); })")  # a feeble device
    frames.clear()
    for step in range(30):
        service.send(*stroll(step / 10, [1 + step / 10]))
        time.sleep(0.1)
    service.await_fixes(30)
    until(lambda: ask(page, "map.state.tags.get('cart')?.fix.time") == 2.9)
    times = [json.loads(text)["now"] for text in frames]
    assert len(times) > 2
    assert np.diff(times[1:]).min() > 0.35  # each was made only once the last had been drawn, so none waited
    page.close()


def test_the_map_on_a_phone(browser, serve_udp):
    service = serve_udp()
    page = browser.new_page(viewport={"width": 375, "height": 700}, is_mobile=True, has_touch=True)
    page.goto(service.url)
    service.send(*[json_round(step + 20 * number, f"tag{number}") for step in range(5) for number in range(6)])
    expect(page.locator("#tags [role=option]")).to_have_count(6)
    box = page.locator("#map").bounding_box()
    assert (box["width"], page.evaluate("document.documentElement.scrollWidth")) == (375, 375)
    assert box["height"] > 300

    fix = service.get("/api/tags/tag3").json()
    left, top = ask(page, f"map.pixel({fix['x']}, {fix['y']})")
    page.touchscreen.tap(left, top + box["y"])
    expect(page.locator("#chosen")).to_have_text("tag3")
    expect(page.locator("#links tbody tr")).to_have_count(4)
    expect(page.locator("#facts")).to_be_in_viewport()
    page.tap("#legend summary")
    expect(page.get_by_text("another position fits as well")).to_be_in_viewport()
    assert not violations(page)
    page.tap("#legend summary")

    scale, fingers = ask(page, "map.scale"), page.context.new_cdp_session(page)
    for kind, reach in ("touchStart", 30), ("touchMove", 60):
        points = [{"x": 180 + side * reach, "y": 250, "id": side + 1} for side in (-1, 1)]
        fingers.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    until(lambda: ask(page, "map.scale") == pytest.approx(2 * scale, rel=0.05))

    # 5.991 is chi-squared's 95th percentile for two dimensions; this covariance has variances 9 and 1 at 45 degrees.
    drawn = ask(page, "(await import('./static/map.js')).ellipse({cov_xx: 5, cov_xy: 4, cov_yy: 5})")
    assert drawn == pytest.approx({"major": 3 * 2.4477, "minor": 2.4477, "angle": math.pi / 4}, abs=1e-3)
    page.close()
