"""The playground, in a real browser."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from hf_ctg import CompositeModel
from hf_ctg.playground import launch, snippet

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
HOSTILE = "<img src=x onerror='document.title=1'>"


def choose(page, name):
    page.get_by_label("Attributes").click()
    page.get_by_role("option", name=name).click()
    page.get_by_label("Attributes").blur()


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on the PATH")
def test_two_visitors_at_once_each_get_their_own_attributes(pack_folder):
    server, url, _ = launch(CompositeModel.from_pretrained(pack_folder), "pack", port=None, prevent_thread_lock=True)
    assert url.startswith("http://127.0.0.1:")
    expect.set_options(timeout=60_000)
    try:
        with sync_playwright() as playwright:
            browser, outside = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET), []
            first, second = pages = [browser.new_page() for _ in range(2)]
            for page in pages:
                page.route(
                    lambda to: not to.startswith(url), lambda route: (outside.append(route.request.url), route.abort())
                )
                page.goto(url)
            first.get_by_label("Prompt").fill(HOSTILE)
            choose(first, "topic=war")
            second.get_by_text("Add an attribute from words").click()
            second.get_by_label("Name").fill("season")
            second.get_by_label("One value per line").fill("winter: Snow\nsummer: Sun")
            second.get_by_role("button", name="Add", exact=True).click()
            choose(second, "season=winter")
            for page in pages:
                page.get_by_role("button", name="Generate").click()

            expect(first.locator("#explanation b")).to_have_text(["mood=sad", "topic=war"])
            expect(second.locator("#explanation b")).to_have_text(["mood=sad", "season=winter"])
            expect(first.locator("#explanation")).to_contain_text(HOSTILE)
            assert first.get_by_label("Controlled", exact=True).input_value().startswith(HOSTILE)
            assert first.locator("#explanation img").count() == 0
            first.get_by_label("Attributes").click()
            expect(first.get_by_role("option")).to_have_count(5)
            assert not outside
    finally:
        server.blocks.close()


def test_the_snippet_reproduces_the_text_whatever_was_typed(pack_folder, monkeypatch, capsys):
    monkeypatch.chdir(pack_folder.parent)
    prompt, words, settings = "'\"\n); 1/0", {"a": "One", "b": "Two"}, {"max_new_tokens": 20, "seed": 7}
    model = CompositeModel.from_pretrained(pack_folder)
    model.add_attribute("x'", words)
    shown = "".join(model.stream(prompt, attributes={"x'": "a"}, strength=0.2, **settings))
    exec(snippet(str(pack_folder), {"x'": words}, prompt, {"x'": "a"}, "guidance", 0.2, **settings), {})
    assert capsys.readouterr().out == shown + "\n"
