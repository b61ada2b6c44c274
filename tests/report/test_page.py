"""The report, in a real browser."""

import json
import shutil

import pytest

from mlir_mesh.cli.main import main

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def report(browser, tmp_path, capfd):
    def open_report(*arguments):
        path = tmp_path / "page.html"
        assert main(["report", *map(str, arguments), "-o", str(path), "--json"]) == 0
        page.goto(path.as_uri())
        return page, json.loads(capfd.readouterr().out)

    page, requests, complaints = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    yield open_report
    page.close()
    assert (len(requests), complaints) == (1, [])


@pytest.fixture
def llama(report, pytestconfig):
    folder = pytestconfig.rootpath / "examples/llama"
    return report(folder / "model.mlir", "--plan", folder / "plans.json", "--name", "dp_tp")


def test_every_collective_links_to_its_line_and_back(llama):
    page, figures = llama
    assert page.locator("#ir a").count() == len(figures["collectives"]) > 0
    for row in page.locator("#collectives tbody[id]").all():
        for more in row.locator("label").all():
            more.click()
        row.locator("a").last.click()
        line = page.locator("#ir a:target")
        playwright.expect(line).to_be_in_viewport()
        assert f"mesh.{row.locator('b').inner_text()} " in line.inner_text()
        assert row.locator("code").first.inner_text() in line.inner_text()
        line.click(position={"x": 5, "y": 5})
        assert page.locator("tbody:target").get_attribute("id") == row.get_attribute("id")


def test_every_argument_is_drawn_with_its_devices(llama, pytestconfig):
    page, _ = llama
    names = json.loads((pytestconfig.rootpath / "examples/llama/plans.json").read_text())["args"]
    drawn = page.locator("#tiles").text_content()
    assert [name for name in names if name not in drawn] == []
    card = page.locator(".tensor", has_text="model.layers.0.self_attn.q_proj.weight")
    rows = [row.split() for row in card.locator("table").first.locator("tr").all_inner_texts()]
    assert rows[1:] == [["0:16", "0,4"], ["16:32", "1,5"], ["32:48", "2,6"], ["48:64", "3,7"]]


def test_the_chart_reaches_the_peak_and_the_page_fits_a_phone(llama):
    page, _ = llama
    assert float(page.locator("rect.peak").get_attribute("height")) == 100
    assert page.locator(".figure b").last.inner_text() in page.locator("rect.peak").text_content()
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_names_from_files_stay_text(report, tmp_path):
    name = "</pre><img src=x>{{7*7}}&lt;'"
    model, plan = tmp_path / "<i>model.mlir", tmp_path / "plan.json"
    model.write_text(f"""func.func @main(%x: tensor<8xf32> {{mesh.name = "{name}"}}) -> tensor<8xf32> {{
      %y = "acme.op"(%x) : (tensor<8xf32>) -> tensor<8xf32> loc("{name}":1:2)
      return %y : tensor<8xf32>
    }}""")
    plan.write_text(json.dumps({"mesh": {name: 2}, "args": {"0": [name]}}))
    page, _ = report(model, "--plan", plan, "--allow-unregistered-dialect")
    assert page.locator("img, h1 i").count() == 0
    assert page.locator(".tensor h4").first.inner_text().strip() == name
    assert name in page.locator(".picture").first.inner_text()
    assert page.locator("#replicated a").get_attribute("title") == f"{name}:1:2"
    page.locator("#replicated a").click()
    assert "acme.op" in page.locator("#ir a:target").inner_text()
