import errno

import pytest

from featcache_stats.common.errors import DataError
from featcache_stats.common.outputs import OutputKind, head_matches

TABLE = OutputKind("a table", recognise=head_matches("id,score\n"))


def write(path, text="id,score\n1,2\n", kind=TABLE, **where):
    with kind.writing(path, **where) as partial:
        partial.write_text(text)


def test_an_output_replaces_its_own_kind_until_the_user_edits_it(tmp_path):
    path = tmp_path / "new/scores.csv"
    write(path, "first")
    write(path)
    with pytest.raises(DataError, match="not known to be a ranking"):
        write(path, kind=OutputKind("a ranking", recognise=TABLE.recognise))
    path.write_text("id,score\n1,2\n3,4\n")
    with pytest.raises(DataError, match="has been changed"):
        write(path)
    TABLE.remove(path)
    assert path.read_text().endswith("3,4\n")


@pytest.mark.parametrize(("text", "removed"), [("id,score\n", True), ("id,age\n", False), ("", False)])
def test_a_file_without_a_receipt_must_be_recognised(tmp_path, text, removed):
    (tmp_path / "a.csv").write_text(text)
    TABLE.remove(tmp_path / "a.csv")
    assert (tmp_path / "a.csv").exists() != removed


def test_only_the_folder_that_the_user_named_may_be_a_link(tmp_path):
    write(tmp_path / "real/a.csv")
    (tmp_path / "folder").symlink_to("real")
    (tmp_path / "file.csv").symlink_to("real/a.csv")
    (tmp_path / "dangling.csv").symlink_to("nothing")
    for name in ("folder/a.csv", "file.csv", "dangling.csv"):
        with pytest.raises(DataError, match="is a link"):
            write(tmp_path / name, root=tmp_path)
    write(tmp_path / "folder/a.csv", "new", root=tmp_path / "folder")
    assert (tmp_path / "real/a.csv").read_text() == "new"


def test_a_full_disk_names_the_output_and_keeps_the_old_one(tmp_path):
    write(tmp_path / "a.csv", "old")
    with pytest.raises(OSError, match=r"No space.*a\.csv"), TABLE.writing(tmp_path / "a.csv"):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert (tmp_path / "a.csv").read_text() == "old"
