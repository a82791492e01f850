from io import BytesIO

import pytest
import torch
from PIL import Image

from udctoolbox.reports.page import Report, Verdict
from udctoolbox.reports.pictures import Picture, Scene, Version

selenium = pytest.importorskip("selenium.webdriver")
Keys = selenium.Keys
LEVELS = {"first": (20, 120, 220), "second": (40, 140, 240)}


@pytest.fixture(scope="session")
def page(tmp_path_factory):
    """Two scenes of 400x200 pixels, whose versions are flat greys."""
    report = Report("Viewer", Verdict("good", "Good.", [], [], "Nothing."))
    scenes = [
        Scene(name, [Version(f"grey {n}", Picture.of(torch.full((3, 200, 400), v / 255))) for n, v in enumerate(greys)])
        for name, greys in LEVELS.items()
    ]
    report.viewer(scenes, 2)
    for _ in range(60):
        report.text("The page goes on.")
    return report.write(tmp_path_factory.mktemp("viewer") / "page.html")


def split(browser):
    return int(browser.find(".divider").get_attribute("aria-valuenow"))


def scale(browser):
    """The zoom level that is shown, which must be true of both sides."""
    level = int(browser.find("output").text.removesuffix("%")) / 100
    assert browser.each(".stage img", "e.width / 400") == pytest.approx([level] * 2, abs=0.01)
    return level


def corner(browser):
    return browser.one(".stage img", "[e.offsetLeft, e.offsetTop]")


def greys(browser):
    """What is on the screen, at a quarter and at three quarters of the stage's width."""
    browser.wait_for(".stage img", "e.complete")
    shot = Image.open(BytesIO(browser.find(".stage").screenshot_as_png))
    return tuple(shot.getpixel((shot.width * quarter // 4, shot.height // 2))[0] for quarter in (1, 3))


def choose(browser, menu, index):
    browser.find(f"select[name={menu}] option:nth-child({index + 1})").click()


def actions(browser):
    return selenium.ActionChains(browser.driver, duration=0)


def touch(browser, *paths):
    """Each finger touches the stage at the first of its points, from the centre, and moves through the others."""
    from selenium.webdriver.common.actions.action_builder import ActionBuilder

    builder, box = ActionBuilder(browser.driver), browser.one(".stage", "e.getBoundingClientRect().toJSON()")
    for number, path in enumerate(paths):
        finger = builder.add_pointer_input("touch", f"finger {number}")
        for index, (x, y) in enumerate(path):
            finger.create_pointer_move(0, box["x"] + box["width"] / 2 + x, box["y"] + box["height"] / 2 + y)
            if not index:
                finger.create_pointer_down(button=0)
        finger.create_pointer_up(0)
    builder.perform()


def test_the_menus_name_what_is_shown_even_after_back(browser, page):
    browser.open(page)
    assert greys(browser) == (20, 120)
    choose(browser, "image", 1)
    choose(browser, "right", 2)
    assert greys(browser) == (40, 240) and browser.find(".captions .right").text == "grey 2"
    browser.driver.get("about:blank")
    for leave_and_return in (browser.driver.back, browser.driver.refresh):
        leave_and_return()
        image, (left, right) = browser.one("select", "e.value"), browser.each("select", "e.selectedIndex")[1:]
        assert greys(browser) == (LEVELS[image][left], LEVELS[image][right])


def test_a_click_or_a_drag_moves_the_split_and_a_zoomed_image_is_dragged(browser, page):
    browser.open(page)
    stage = browser.find(".stage")
    tenth = stage.size["width"] // 10
    actions(browser).move_to_element_with_offset(stage, 4 * tenth, 0).click().perform()
    assert split(browser) == 90 and greys(browser) == (20, 20)
    actions(browser).move_to_element(stage).click_and_hold().move_by_offset(-2 * tenth, 0).release().perform()
    assert split(browser) == 30

    fit = scale(browser)
    browser.find("button[name=in]").click()
    (left, top), zoomed = corner(browser), scale(browser)
    actions(browser).move_to_element(stage).click_and_hold().move_by_offset(40, -30).release().perform()
    assert zoomed == pytest.approx(2 * fit, abs=0.02)
    assert corner(browser) == pytest.approx([left + 40, top - 30], abs=1) and split(browser) == 30
    browser.find("button[name=fit]").click()
    assert scale(browser) == fit


def test_the_wheel_scrolls_the_page_and_zooms_only_with_ctrl(browser, page):
    from selenium.webdriver.common.actions.wheel_input import ScrollOrigin

    browser.open(page)
    fit, origin = scale(browser), ScrollOrigin.from_element(browser.find(".stage"))
    actions(browser).key_down(Keys.CONTROL).scroll_from_origin(origin, 0, -100).key_up(Keys.CONTROL).perform()
    zoomed, top = scale(browser), browser.one("html", "scrollY")
    actions(browser).scroll_from_origin(origin, 0, 200).perform()
    browser.wait_for("html", f"scrollY > {top} + 100")
    assert scale(browser) == zoomed > fit


def test_the_keyboard_splits_zooms_and_pans(browser, page):
    browser.open(page)
    stage, fit = browser.find(".stage"), scale(browser)
    stage.send_keys(Keys.ARROW_LEFT, Keys.ARROW_LEFT, "+", "+")
    assert split(browser) == 40 and scale(browser) == pytest.approx(4 * fit, abs=0.03)
    left, top = corner(browser)
    stage.send_keys(Keys.ARROW_RIGHT, Keys.ARROW_UP)
    assert corner(browser) == pytest.approx([left - 60, top + 60], abs=1) and split(browser) == 40
    browser.find(".divider").send_keys(Keys.ARROW_RIGHT, "0")
    assert split(browser) == 45 and scale(browser) == fit


def test_a_pinch_zooms_and_leaves_the_split_and_a_tap_moves_it(browser, page):
    browser.open(page, 390)
    fit = scale(browser)
    touch(browser, [(20, 0), (0, 0), (-20, 0), (-40, 0)], [(80, 0), (100, 0), (120, 0), (140, 0)])
    assert scale(browser) == pytest.approx(3 * fit, rel=0.1) and split(browser) == 50
    touch(browser, [(-browser.find(".stage").size["width"] // 4, 0)])
    assert split(browser) == 25


def test_a_swipe_over_the_image_scrolls_the_page(browser, page):
    if browser.driver.name == "firefox":
        pytest.skip("Firefox's simulated touches do not scroll, even over plain text")
    browser.open(page, 390)
    touch(browser, [(60, y) for y in range(80, -81, -20)])
    browser.wait_for("html", "scrollY > 50")
    assert split(browser) == 50
