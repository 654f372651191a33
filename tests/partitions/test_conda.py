import pytest

from tests.support import needs

pytestmark = pytest.mark.part


def test_steps_get_that_python_and_cannot_change_it(daisy, project, sshd, dockerd):
    needs.program("micromamba", "conda")
    daisy.need_bubblewrap()
    daisy.partitions(here={}, box=dockerd.partition(), board=sshd.partition())
    is_it = "python -c 'import sys; assert sys.version_info[:2] == (3, 10) and sys.prefix == \"/daisy/conda\"'"
    build = "pip --version; cd $(python -c 'import site; print(site.getsitepackages()[0])'); test ! -e new; touch new"
    locked = "! touch $(python -c 'import sys; print(sys.base_prefix)')/new"
    project.workflow(
        {"version": is_it, "locked": locked}, build=build, conda="3.10", partitions=["here", "box", "board"]
    )
    assert daisy("run", project.path).stderr.count("installing Python 3.10") == 2


def test_a_version_that_does_not_exist_or_is_too_old_for_a_model_is_an_error(daisy, project):
    needs.program("micromamba", "conda")
    project.workflow(conda="3.99")
    assert "Python 3.99 could not be installed" in daisy.job(project, status=1)["error"]
    assert not list((daisy.home / "environments").iterdir())
    project.workflow({"m": {"model": "m.onnx"}}, conda="3.9")
    assert (
        "Python 3.10 or later, not 3.9"
        in daisy.json("check", cwd=project.path, status=2)["files"][0]["problems"][0]["message"]
    )
