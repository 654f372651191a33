import re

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


def test_a_signed_in_user_accepts_a_run_and_no_other_request_does(daisy, project, serve, browser):
    project.workflow({"work": {"command": "sleep 0.01", "limits": {"latency": {"max": "1ms"}}}})
    path = f"repositories/p/commits/{project.push()}.html"
    daisy("repo", "add", "p", project.remote)
    daisy.watch(status=1)
    static = (daisy.home / "site" / path).read_text()
    assert ("daisy runs accept 1" in static, "<form" in static, "sign-in" in static) == (True, False, False)
    service, page = serve(), browser.new_page()
    page.goto(f"{service.url}/{path}")
    expect(page.get_by_role("button", name="Accept")).to_have_count(0)
    page.get_by_role("link", name="Sign in").click()
    page.get_by_label("Token").fill(service.token)
    page.get_by_role("button", name="Sign in").click()

    proof = page.locator("[name=proof]").input_value()
    [cookie] = page.context.cookies()
    session = {"Cookie": f"{cookie['name']}={cookie['value']}"}
    for run, headers, fields, status in (
        (1, {}, {"reason": "not signed in", "proof": proof}, 401),
        (1, session, {"reason": "no proof"}, 403),
        (1, session, {"reason": "a wrong proof", "proof": "é"}, 403),
        (1, session, {"reason": " ", "proof": proof}, 400),
        (2, session, {"reason": "no such run", "proof": proof}, 404),
    ):
        assert service.http.post(f"/runs/{run}/accept", headers=headers, data=fields).status_code == status
    assert service.http.get("/runs/1/accept?reason=a+link", headers=session).headers["location"] == f"../../{path}"
    assert [run.status for run in service.runs()] == ["failed"]

    page.get_by_label("Reason").fill("More <b>accurate</b>")
    page.get_by_label("Your name").fill("Ada")
    page.get_by_role("button", name="Accept").click()
    expect(page.locator(".answers")).to_contain_text(re.compile("Ada.*More <b>accurate</b>"), timeout=30_000)
    expect(page.get_by_role("button", name="Accept")).to_have_count(0)
    assert [run.status for run in service.runs()] == ["ok"]
