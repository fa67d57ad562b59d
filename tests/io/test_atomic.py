import pytest

from steelyard import SteelyardError
from steelyard.io.atomic import atomic_write


@pytest.mark.parametrize("stop", [KeyboardInterrupt, RuntimeError])
def test_an_interrupted_write_leaves_the_old_file_and_no_scratch(saved, stop):
    path = saved("old")
    with pytest.raises(stop), atomic_write(path) as scratch:
        scratch.write_text("half")
        raise stop
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]


def test_a_replaced_file_keeps_its_permissions_and_links(saved, tmp_path):
    path, link = saved("old"), tmp_path / "link.csv"
    path.chmod(0o600)
    link.symlink_to(path)
    with atomic_write(link) as scratch:
        scratch.write_text("new")
    assert (path.read_text(), path.stat().st_mode & 0o777, link.is_symlink()) == ("new", 0o600, True)


def test_inputs_folders_and_missing_folders_are_refused(saved, tmp_path):
    path, link = saved("old"), tmp_path / "link.csv"
    link.symlink_to(path)
    for target, message in [(link, "is an input"), (tmp_path, "a folder"), (tmp_path / "a/b", "no folder")]:
        with pytest.raises(SteelyardError, match=message), atomic_write(target, inputs=[path]):
            pass
