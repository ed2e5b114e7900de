import pytest

from idbayes.io.atomic_write import write_atomically


def test_interrupted_write_leaves_only_the_old_file(tmp_path):
    path = tmp_path / "points.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary_path:
        temporary_path.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
