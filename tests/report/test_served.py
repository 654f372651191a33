import onnx
from playwright.sync_api import expect

from tests.support import graphs
from tests.support.driving import wait_until

DROP = """async (name) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File(["words"], name));
    document.querySelector(".drop").dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""


def test_sign_in_upload_a_model_push_and_see_its_layers(daisy, project, serve, browser, tmp_path):
    daisy.configure("site: {public: false}")
    daisy("repo", "add", "p", project.remote, "--secret-env", "HOOK_SECRET")
    service, page, errors = serve(), browser.new_page(), []
    page.on("pageerror", errors.append)
    page.goto(f"{service.url}/repositories/p/index.html")
    for token in ("wrong", service.token):
        expect(page.get_by_role("alert")).to_have_count(int(token != "wrong"))
        page.get_by_label("Token").fill(token)
        page.get_by_role("button", name="Sign in").click()
    page.get_by_role("link", name="Storage").click()
    onnx.save(graphs.small_cnn(), tmp_path / "net.onnx")
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose files").click()
    chooser.value.set_files(tmp_path / "net.onnx")
    page.evaluate(DROP, "<i>é #1.txt")
    expect(page.locator("#files a")).to_have_text(["<i>é #1.txt", "net.onnx"], timeout=30_000)
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete <i>é #1.txt").click()
    expect(page.locator("#files a")).to_have_text(["net.onnx"], timeout=30_000)

    project.workflow({"net": {"model": "/data/net.onnx"}})
    project.push(message="Measure the upload")
    service.hook()
    wait_until(lambda: "Report:" in service.output)
    page.get_by_role("link", name="p", exact=True).click()
    page.get_by_role("link", name="Measure the upload").click()
    expect(page.locator(".layers b", has_text="dense")).to_be_visible()
    assert errors == []
