"""Every kind of page, as its command writes it, in each browser and at a desktop's and a phone's width."""

import shutil
from contextlib import chdir
from pathlib import Path

import pytest

import udctoolbox
from udctoolbox.evaluation.leaderboard.boards import INPUT_NAME

LONG = "x" * 66
MARKUP = "<script>alert(1)</script> $x^$"
PAGES = {
    "calibration": "job/camera.html",
    "adaptation": "mine.html",
    "training": "run/report.html",
    "leaderboard": "board.html",
    "restoration": "restored/report.html",
}
OVERFLOWS = "e.scrollWidth > e.clientWidth + 1"


@pytest.fixture(scope="session")
def folder(tmp_path_factory, make_pairs, model_file):
    folder = tmp_path_factory.mktemp("pages")
    with chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setenv("UDCTOOL_CACHE", str(folder / ".cache"))
        patch.setattr("udctoolbox.inference.cost._SECONDS", 1e-6)
        data, one = make_pairs("pairs", 6), make_pairs("one", 1, (64, 64))
        for path in (*data.glob("*/5.png"), *one.glob("*/0.png")):
            path.rename(path.with_stem(LONG))
        quick = {"batch_size": 1, "simulate.pool": 1}
        udctoolbox.adapt(one, "mine.safetensors", steps=1, work_dir="job", overrides=quick, input_space="linear")
        config = dict(model=dict(load=str(model_file)), data=dict(train="pairs"), steps=3, batch_size=2, crop_size=16)
        config |= dict(task=dict(type="Supervised", losses=dict(l1=dict(type="L1"))), optimizer=dict(type="Adam"))
        udctoolbox.train(config, work_dir="run")
        entries = {LONG: data / "HQ", MARKUP: model_file, "twin": shutil.copy(model_file, "twin.safetensors")}
        udctoolbox.leaderboard(entries, data, lpips=False, published=["poled"]).write("board.html")
        Path(data, "LQ", f"damaged{LONG}.png").write_text("no image")
        udctoolbox.restore_files(model_file, data / "LQ", "restored", report=True)
    return folder


@pytest.mark.parametrize("width", [1280, 390])
@pytest.mark.parametrize("kind", PAGES)
def test_a_page_opens_with_its_verdict_and_fits_the_screen(browser, folder, kind, width):
    browser.open(folder / PAGES[kind], width)
    browser.wait_for(".stage img, .plots img", "e.naturalWidth > 0")
    assert browser.one("html", "innerWidth") == width
    assert browser.one("h1 + .verdict .headline", "e.innerText").endswith(".")
    assert browser.one(".verdict .next", "e.getBoundingClientRect().top") < 800

    browser.each("details", "e.open = true")
    assert not any(browser.each("html, .table, pre, .captions span", OVERFLOWS))
    assert min(browser.each("p, td, figcaption, li", "parseFloat(getComputedStyle(e).fontSize)")) >= 14
    # Plots have text of 10 points at 192 dots an inch.
    assert all(size >= 12 for size in browser.each(".plots img", "e.width / e.naturalWidth * 10 / 72 * 192"))
    assert all(browser.each(".plots figcaption", "e.offsetHeight > 0 && e.innerText.length > 20"))
    left, right = browser.each(".captions span", "e.getBoundingClientRect().toJSON()")
    assert left["right"] <= right["left"] and browser.one(".stage", "e.offsetHeight") < 0.8 * 800
    assert all(source.startswith("data:") for source in browser.each("[src]", "e.src"))


@pytest.mark.parametrize("width", [1280, 390])
def test_a_leaderboard_sorts_the_best_first_and_names_stay_text(browser, folder, width):
    def names():
        return browser.each(".sortable td[data-title=Entry]", "e.innerText")[:4]

    browser.open(folder / "board.html", width)
    ranked = names()
    assert ranked[0] == LONG and set(ranked) == {LONG, MARKUP, "twin", INPUT_NAME}
    psnr = browser.find(".sortable th:nth-child(3) button")
    assert psnr.text == "PSNR (dB)" and "⇅" in browser.one("th button", "getComputedStyle(e, '::after').content")
    psnr.click()
    assert names() == ranked
    psnr.click()
    assert names()[-1] == LONG
    browser.find(".sortable th:nth-child(5) button").click()  # parameters, which stored outputs do not have
    assert set(names()[:2]) == {MARKUP, "twin"}
    keys = [text.split(": ", 1) for text in browser.each(".plots figure:first-child .legend li", "e.innerText")]
    assert keys == [list(key) for key in zip("ABCD", ranked, strict=True)]
